//! Prints the median costs that `docs/memory.md` lists.

use std::error::Error;
use std::hint::black_box;
use std::time::{Duration, Instant};

use ghostnic_host::address_space::check;
use ghostnic_host::adoption::{Arena, release_range};
use ghostnic_host::foreign::Span;
use rustix::mm::{self, MapFlags, ProtFlags};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Name, length, whether it is touched, and rounds.
const REGIONS: [(&str, usize, bool, usize); 5] = [
    ("4 KiB", 4 << 10, true, 1001),
    ("16 KiB", 16 << 10, true, 1001),
    ("1 MiB", 1 << 20, true, 101),
    ("256 MiB", 256 << 20, true, 5),
    ("1 GiB, untouched", 1 << 30, false, 5),
];

fn main() -> Result<()> {
    println!("new arena: {:.1?}", time_each(100, || drop(Arena::get())));
    let arena = Arena::get()?;
    let huge = map(10 << 30, false)?;
    println!(
        "check 10 GiB: {:.1?}",
        time_each(10_000, || _ = black_box(check(huge.address(), huge.len(), true)))
    );
    let hook = || time_each(1_000_000, || _ = release_range(black_box(huge.address()), huge.len()));
    println!("hook, nothing adopted: {:.1?}", hook());
    let adoption = arena.adopt(map(1 << 20, true)?, Box::new(|| true))?;
    println!("hook, one region elsewhere: {:.1?}", hook());
    drop(adoption);

    for (name, length, touched, rounds) in REGIONS {
        report(&arena, name, length, touched, rounds)?;
    }
    println!("with another thread alive:");
    std::thread::spawn(|| std::thread::sleep(Duration::MAX));
    for (name, length, touched, rounds) in REGIONS.into_iter().skip(1) {
        report(&arena, name, length, touched, rounds)?;
    }
    Ok(())
}

fn report(arena: &Arena, name: &str, length: usize, touched: bool, rounds: usize) -> Result<()> {
    let (mut adopting, mut giving_back) = (Vec::new(), Vec::new());
    for _ in 0..rounds {
        let region = map(length, touched)?;
        let start = Instant::now();
        let adoption = arena.adopt(region, Box::new(|| true))?;
        adopting.push(start.elapsed());
        giving_back.push(time(|| drop(adoption)));
        // SAFETY: `map` made this mapping, and nothing uses it any more.
        unsafe { mm::munmap(std::ptr::with_exposed_provenance_mut(region.address()), length) }?;
    }
    println!("{name}: adopt {:.1?}, give back {:.1?}", median(adopting), median(giving_back));
    Ok(())
}

fn map(length: usize, touched: bool) -> Result<Span> {
    let (rights, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
    // SAFETY: the kernel picks a free address, and only the span refers to the new mapping.
    unsafe {
        let start = mm::mmap_anonymous(std::ptr::null_mut(), length, rights, flags)?;
        start.write_bytes(1, if touched { length } else { 0 });
        Ok(Span::new(start.expose_provenance(), length))
    }
}

fn time(body: impl FnOnce()) -> Duration {
    let start = Instant::now();
    body();
    start.elapsed()
}

fn time_each(calls: u32, mut body: impl FnMut()) -> Duration {
    median((0..5).map(|_| time(|| (0..calls).for_each(|_| body())) / calls).collect())
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}
