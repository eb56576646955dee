//! Reads the values of `--by` and `--filter`, and runs the filter.

use super::{
    COMM_WORDS, CallDetail, DetailKernel, Fetch, FetchSource, INTERRUPT_COMM, MAX_FETCHES, NO_TASK,
    STRING_WORDS, Test, ThreadKernel, VALUE_WORDS,
};

/// Reads one value, if this is the end of the call at which it is known.
#[inline(always)]
pub fn fetch_step(host: &impl ThreadKernel, detail: &CallDetail, index: usize) {
    let Some(fetch) = host.details().fetch(detail.key.slot.get(), index) else { return };
    if (fetch.source == FetchSource::RESULT) != (detail.is_at_exit.get() != 0) {
        return;
    }
    if read(host, detail, fetch).is_some() {
        detail.unreadable.update(|bits| bits & !(1 << (index % MAX_FETCHES)));
    }
}

#[inline(always)]
fn read(host: &impl ThreadKernel, detail: &CallDetail, fetch: &Fetch) -> Option<()> {
    let (kernel, in_kernel) = (host.details(), fetch.in_kernel != 0);
    let words = |count: usize| {
        let place = host.opaque(fetch.place as usize);
        detail.key.values.get(place..).filter(|_| place <= VALUE_WORDS - count)
    };
    let has_task = host.interrupt() == 0;
    if fetch.source == FetchSource::COMM {
        let comm = words(COMM_WORDS)?.first_chunk()?;
        if has_task {
            kernel.comm(comm);
        } else {
            let name = u128::from_le_bytes(INTERRUPT_COMM);
            comm[0].set(name as u64);
            comm[1].set((name >> u64::BITS) as u64);
        }
        return Some(());
    }
    let mut value = match fetch.source.register() {
        Some(index) => detail.registers.get(host.opaque(index))?.get(),
        None if has_task => kernel.of_task(fetch.source),
        None => NO_TASK,
    };
    let word = words(1)?.first()?;
    for (round, &offset) in (1..).zip(&fetch.offsets) {
        if round > fetch.loads {
            break;
        }
        let bytes = if round == fetch.loads { fetch.last_bytes as usize } else { size_of::<u64>() };
        let is_read = kernel.load(value.wrapping_add(offset.into()), in_kernel, bytes, word);
        value = word.replace(0);
        is_read.then_some(())?;
    }
    if fetch.is_string != 0 {
        let address = value.wrapping_add(fetch.string_offset.into());
        let string = words(STRING_WORDS)?.first_chunk()?;
        return kernel.load_string(address, in_kernel, string).then_some(());
    }
    word.set(fetch.number_of(value));
    Some(())
}

/// Runs the next test, and returns whether another follows.
#[inline(always)]
pub fn test_step(host: &impl ThreadKernel, detail: &CallDetail) -> bool {
    let (index, slot) = (detail.next_test.get(), detail.key.slot.get());
    let test = (index < Test::ACCEPT).then(|| host.details().test(slot, index as usize));
    let Some(Some(test)) = test else { return false };
    let place = host.opaque(test.place as usize);
    let is_readable = detail.unreadable.get() >> (test.fetch as usize % MAX_FETCHES) & 1 == 0;
    let Some(first) = detail.key.values.get(place).filter(|_| is_readable) else {
        detail.next_test.set(Test::UNDECIDED);
        return false;
    };
    let mut differences = 0;
    for (nth, constant) in test.constant.iter().enumerate().skip(1) {
        if let Some(word) = detail.key.values.get(host.opaque(place + nth)) {
            differences |= (word.get() ^ constant) * u64::from(nth < test.words as usize);
        }
    }
    detail.next_test.set(test.after(first.get(), differences == 0));
    true
}
