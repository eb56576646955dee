//! Any bytes as an SPE buffer: packets, their text, and both ways to records.

#![no_main]

use spe_agent::{
    fuzzed::PacketLines,
    spe::{Decoder, Packets, Records},
};

libfuzzer_sys::fuzz_target!(|buffer: &[u8]| {
    assert!(Packets::new(buffer).flat_map(|(_, bytes)| bytes).eq(buffer));

    let (mut lines, mut text) = (PacketLines::default(), String::new());
    lines.add(buffer, 0, Some(buffer.len() as u64), &mut text).unwrap();
    lines.finish(&mut text).unwrap();
    let shown = text.lines().map(|line| line[12..61].trim_end().len() / 3);
    assert_eq!(shown.sum::<usize>(), buffer.len());

    // The later buffers meet a decoder that has learnt layouts.
    let mut decoder = Decoder::default();
    for buffer in [buffer, &buffer[buffer.len() / 2..], buffer] {
        let mut plain = Records::new(buffer);
        let damage = decoder.decode(buffer, |record| assert_eq!(Some(*record), plain.next()));
        assert_eq!((plain.next(), plain.damage), (None, damage));
    }
});
