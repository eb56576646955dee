//! What is installed on the server.

use std::{fs, io, path::Path};

use fastrand::Rng;

use crate::{Image, Mapping};

pub const KERNEL_START: u64 = 0xffff_8000_8000_0000;
const PROGRAMS: usize = 24;
const LIBRARIES: usize = 60;
const LIBRARIES_OF_A_PROGRAM: usize = 30;
/// Of every so many functions, one is ever sampled.
const COLD_FUNCTIONS: usize = 4;

pub struct Software {
    /// The programs, the libraries and the kernel, in that order.
    pub images: Vec<Image>,
}

/// A program's images, hottest first, each with its address.
pub type Space = Vec<(usize, u64)>;

impl Software {
    const KERNEL: usize = PROGRAMS + LIBRARIES;

    /// The user files have about 70 times `functions` in all, and the kernel 40 times.
    pub fn new(functions: usize, random: &mut Rng) -> Self {
        let mut image = |path: String, stem: String, count: usize| {
            let function = |index| {
                let verb = ["parse", "lookup", "update", "flush", "encode"][index % 5];
                (format!("{stem}_{verb}_entry_{index}"), 16 * random.u64(4..48))
            };
            // The first keeps `_text` from being an alias of a function that is sampled.
            let padding = (format!("{stem}_head"), 64);
            Image::new(&path, [padding].into_iter().chain((1..=count).map(function)))
        };
        let size =
            |rank: usize, largest: usize| largest * functions / (rank + 1) + functions / 3 + 8;
        let mut images = Vec::new();
        for n in 0..PROGRAMS {
            images.push(image(format!("/usr/bin/service{n}"), format!("service{n}"), size(n, 6)));
        }
        for n in 0..LIBRARIES {
            images.push(image(format!("/usr/lib/libpart{n}.so.1"), format!("part{n}"), size(n, 4)));
        }
        images.push(image("[kernel.kallsyms]".into(), "kernel".into(), 40 * functions));
        Self { images }
    }

    pub fn kernel_mapping(&self) -> Mapping {
        Mapping::kernel(KERNEL_START..KERNEL_START + self.images[Self::KERNEL].size())
    }

    /// Writes the user files below `root`, and `root/kallsyms`.
    pub fn install(&self, root: &Path) -> io::Result<()> {
        self.images[..Self::KERNEL].iter().try_for_each(|image| image.install(root))?;
        fs::write(root.join("kallsyms"), self.images[Self::KERNEL].kallsyms(KERNEL_START))
    }

    /// Chooses a program, and loads it at random addresses. All share the first few libraries.
    pub fn load(&self, random: &mut Rng) -> Space {
        let program = random.usize(..PROGRAMS);
        let mut space = vec![(program, 0xaaaa_0000_0000 + (random.u64(..1 << 18) << 12))];
        let mut next = 0xffff_0000_0000 + (random.u64(..1 << 18) << 12);
        for rank in 0..LIBRARIES_OF_A_PROGRAM {
            let library = if rank < 4 { rank } else { 4 + (program * 7 + rank) % (LIBRARIES - 4) };
            space.push((PROGRAMS + library, next));
            next += self.images[PROGRAMS + library].size() + 0x2_0000;
        }
        space
    }

    /// An image, a function of it, and an address in that. A quarter of the time is the kernel's.
    pub fn draw(&self, space: &Space, random: &mut Rng) -> (usize, usize, u64) {
        let in_kernel = space.is_empty() || random.u8(..4) == 0;
        let (image, start) = if in_kernel {
            (Self::KERNEL, KERNEL_START)
        } else {
            space[skewed(space.len(), random)]
        };
        let functions = &self.images[image].functions;
        let warm = (functions.len() - 1) / COLD_FUNCTIONS;
        let function = 1 + scattered(warm, random) * COLD_FUNCTIONS;
        let code = &functions[function].code;
        let instruction = scattered((code.end - code.start) as usize / 4, random) as u64;
        (image, function, start + code.start + 4 * instruction)
    }
}

/// A rank below `count`. The first few take half of the draws, and shares fall with the square.
pub fn skewed(count: usize, random: &mut Rng) -> usize {
    let median = (count as f64).sqrt() / 6.0;
    (median * (1.0 / random.f64() - 1.0)) as usize % count
}

/// As skewed, but the hot ones are not neighbours.
fn scattered(count: usize, random: &mut Rng) -> usize {
    const PRIME: usize = 1_000_003;
    skewed(count, random) * PRIME % count
}
