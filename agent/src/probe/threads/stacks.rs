//! The maps that hold threads' calls in flight.

use agent_common::threads::{Shape, Task, Thread, ThreadFrame};
use anyhow::Result;
use aya::maps::{Array, MapData};
use libbpf_rs::{MapCore, MapHandle};

use crate::probe::object::Unlinked;

pub struct Stacks {
    threads: MapHandle,
    calls: MapHandle,
    bins: Array<MapData, u64>,
}

impl Stacks {
    pub fn create(object: &mut Unlinked, shape: Shape, by_caller: bool) -> Result<Self> {
        let frame_size = if by_caller { ThreadFrame::size_with_caller } else { ThreadFrame::size };
        let mut create = |name, bytes: usize| {
            let map = object.create_with(name, |map| map.set_value_size(bytes as u32))?;
            anyhow::Ok(MapHandle::from_map_id(map.info()?.id())?)
        };
        Ok(Self {
            threads: create("THREADS", Thread::size(shape))?,
            calls: create("CALLS", frame_size(shape))?,
            bins: object.create("BINS", Task::BINS)?.try_into()?,
        })
    }

    /// A probe that is still running may remove a key first, which is as good.
    pub fn clear(&mut self) -> Result<()> {
        for key in self.threads.keys().collect::<Vec<_>>() {
            if self.threads.delete(&key).is_ok() {
                self.bins.set(bytemuck::pod_read_unaligned::<Task>(&key).bin(), 0, 0)?;
            }
        }
        self.calls.keys().collect::<Vec<_>>().iter().for_each(|key| _ = self.calls.delete(key));
        Ok(())
    }
}
