//! Messages and open files between two processes of the agent.

#![expect(unsafe_code, reason = "nix gives received descriptors as numbers")]

use std::{
    fs::File,
    io::{self, IoSlice, IoSliceMut, Read, Write},
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd, RawFd},
        unix::net::UnixStream,
    },
};

use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use serde::{Serialize, de::DeserializeOwned};

/// One end of a socket pair. It has no buffer, which could swallow the byte that carries a file.
pub struct Channel(pub UnixStream);

impl Channel {
    /// Gives one end as a channel, and the other as a descriptor for a child.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        UnixStream::pair().map(|(own, other)| (Self(own), other.into()))
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        let body = serde_json::to_vec(message)?;
        (&self.0).write_all(&[&body.len().to_ne_bytes()[..], &body].concat())
    }

    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<T> {
        let mut length = [0; size_of::<usize>()];
        (&self.0).read_exact(&mut length)?;
        let mut body = vec![0; usize::from_ne_bytes(length)];
        (&self.0).read_exact(&mut body)?;
        Ok(serde_json::from_slice(&body)?)
    }

    pub fn send_file(&self, file: &File) -> io::Result<()> {
        let (byte, files) = ([IoSlice::new(&[0])], [file.as_raw_fd()]);
        let rights = [ControlMessage::ScmRights(&files)];
        sendmsg::<()>(self.0.as_raw_fd(), &byte, &rights, MsgFlags::empty(), None)?;
        Ok(())
    }

    pub fn receive_file(&self) -> io::Result<File> {
        let (mut byte, mut space) = ([0], nix::cmsg_space!(RawFd));
        let mut byte = [IoSliceMut::new(&mut byte)];
        let message =
            recvmsg::<()>(self.0.as_raw_fd(), &mut byte, Some(&mut space), MsgFlags::empty())?;
        match message.cmsgs()?.next() {
            Some(ControlMessageOwned::ScmRights(files)) => {
                // SAFETY: the kernel has just opened the descriptor, and nothing else knows of it.
                Ok(unsafe { File::from_raw_fd(files[0]) })
            }
            _ => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }
}
