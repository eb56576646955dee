//! Reads recordings: `perf.data` in file and pipe mode, and raw SPE buffers.
//!
//! No size in a recording is trusted. What cannot be read becomes [`Trouble`], and only input that
//! is no recording at all is an error.

mod attr;
mod aux;
mod bpf;
mod container;
mod data_source;
mod deferred;
mod entry;
mod events;
mod fields;
mod header;
mod inflate;
mod input;
mod interpret;
mod mapped;
mod reader;
mod record_counts;
mod sample_record;
mod sideband;
mod sniff;
mod spe_setup;
mod trouble;

pub use attr::Attr;
pub use aux::{Payload, RingOwner};
pub use entry::{Entry, SampleEntry};
pub use header::{Container, Header};
pub use input::{Chunk, Input};
pub use reader::Reader;
pub use record_counts::RecordCounts;
pub use sample_record::{Mode, SampleRecord};
pub use sideband::{MapRecord, Sideband, Switch, Task};
pub use spe_setup::Conversion;
pub use trouble::Trouble;

/// The format's constants, for `record` to write it with.
pub mod format {
    pub use super::{
        header::{BUILD_ID_HAS_SIZE, FILE_HEADER_SIZE, PIPE_HEADER_SIZE, SECTION_SIZE, feature},
        interpret::{AUX_OF_SPE, kind},
    };
}
