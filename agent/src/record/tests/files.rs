//! Files get their names, and no other file suffers.

use std::{
    io::Write,
    os::unix::fs::{PermissionsExt, symlink},
};

use super::*;
use crate::record::output::RecordingDestination;

/// Each file's name and text.
fn listing(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).unwrap().map(|entry| {
        let entry = entry.unwrap();
        format!("{}={}", entry.file_name().display(), fs::read_to_string(entry.path()).unwrap())
    });
    let mut entries: Vec<_> = entries.collect();
    entries.sort();
    entries
}

fn begin(path: &Path, text: &str) -> RecordingDestination {
    let mut destination = RecordingDestination::new(path, false, None).unwrap();
    destination.create().unwrap().write_all(text.as_bytes()).unwrap();
    destination
}

#[test]
fn every_earlier_run_is_kept_and_one_that_cannot_start_leaves_no_trace() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("a.data");
    fs::write(&path, "").unwrap();
    for text in ["1", "2", "3", "4"] {
        begin(&path, text).install().unwrap();
    }
    drop(begin(&path, "5"));
    let expected = ["a.data.old.1=1", "a.data.old.2=2", "a.data.old=3", "a.data=4"];
    assert_eq!(listing(directory.path()), expected);
    assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_link_is_moved_aside_and_not_followed_even_under_dev() {
    let directory = tempfile::tempdir_in("/dev/shm").unwrap();
    let [link, target] = ["link", "target"].map(|name| directory.path().join(name));
    fs::write(&target, "kept").unwrap();
    symlink(&target, &link).unwrap();
    begin(&link, "new").install().unwrap();
    assert_eq!(listing(directory.path()), ["link.old=kept", "link=new", "target=kept"]);
}

#[test]
fn the_cap_removes_only_what_this_run_wrote() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("a");
    let series = || RecordingDestination::new(&path, true, Some(2)).unwrap();
    let add = |series: &mut RecordingDestination, text: &str| {
        series.create().unwrap().write_all(text.as_bytes()).unwrap();
        series.publish().unwrap().unwrap()
    };
    fs::write(&path, "single").unwrap();
    add(&mut series(), "earlier");
    let mut series = series();
    let first = add(&mut series, "1");
    fs::remove_file(&first).unwrap();
    fs::write(&first, "replaced").unwrap();
    let names = ["2", "3", "4", "5", "6"].map(|text| add(&mut series, text));
    assert!(names.is_sorted(), "{names:?}");
    let listing = listing(directory.path());
    let mut texts: Vec<_> = listing.iter().map(|entry| entry.split_once('=').unwrap().1).collect();
    texts.sort_unstable();
    assert_eq!(texts, ["5", "6", "earlier", "replaced", "single"]);
}

#[test]
fn what_is_no_file_is_a_stream_or_refused() {
    let directory = tempfile::tempdir().unwrap();
    for stream in ["-", "/dev/null", "/dev/stdout"].map(Path::new) {
        assert!(RecordingDestination::new(stream, false, None).unwrap().is_stream());
        assert!(RecordingDestination::new(stream, true, None).is_err());
    }
    assert!(RecordingDestination::new(directory.path(), false, None).is_err());
    assert!(RecordingDestination::new(&directory.path().join("new/"), false, None).is_err());
}
