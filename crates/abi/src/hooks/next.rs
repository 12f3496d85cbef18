//! Finds the definition that a hook hides: libc's, or that of another library in front of libc.

use std::ffi::{CStr, c_void};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::{mem, ptr};

use super::keeping_errno;

/// Before glibc 2.36, `dlsym` with `RTLD_NEXT` gives a symbol's oldest version. These behave differently there.
const NEWER_VERSIONS: [(&CStr, &CStr); 5] = [
    (c"realpath", c"GLIBC_2.3"),
    (c"nftw", c"GLIBC_2.3.3"),
    (c"nftw64", c"GLIBC_2.3.3"),
    (c"glob", c"GLIBC_2.27"),
    (c"glob64", c"GLIBC_2.27"),
];

/// The next definition of a function whose pointer has type `F`.
pub struct Next<F> {
    name: &'static CStr,
    address: AtomicPtr<c_void>,
    signature: PhantomData<F>,
}

impl<F: Copy> Next<F> {
    /// # Safety
    /// `F` must be a pointer to a function with the signature of the C function `name`, which ends in a NUL.
    pub const unsafe fn new(name: &'static str) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { panic!("not a C string") };
        Self { name, address: AtomicPtr::new(ptr::null_mut()), signature: PhantomData }
    }

    /// The function, if it has been looked up already.
    #[inline]
    pub fn known(&self) -> Option<F> {
        let address = self.address.load(Ordering::Acquire);
        // SAFETY: the address is that of the function whose type `new` was promised.
        (!address.is_null()).then(|| unsafe { mem::transmute_copy(&address) })
    }

    /// The function, unless this libc lacks it.
    #[inline]
    pub fn get(&self) -> Option<F> {
        self.known().or_else(|| {
            self.address.store(look_up(self.name), Ordering::Release);
            self.known()
        })
    }
}

#[cold]
fn look_up(name: &CStr) -> *mut c_void {
    // SAFETY: the names are C strings.
    keeping_errno(|| unsafe {
        let newer = NEWER_VERSIONS.iter().find(|(versioned, _)| *versioned == name);
        let mut address = ptr::null_mut();
        if let Some((_, version)) = newer {
            address = libc::dlvsym(libc::RTLD_NEXT, name.as_ptr(), version.as_ptr());
        }
        if address.is_null() {
            address = libc::dlsym(libc::RTLD_NEXT, name.as_ptr());
        }
        // The program must not find our failure as if it were its own.
        libc::dlerror();
        address
    })
}

/// Declares a static [`Next`] and has it looked up at load, because `dlsym` locks and may allocate.
macro_rules! next {
    ($next:ident = $name:ident: $signature:ty) => {
        static $next: $crate::hooks::next::Next<$signature> =
            // SAFETY: each use of this macro gives the signature that libc declares.
            unsafe { $crate::hooks::next::Next::new(concat!(stringify!($name), "\0")) };
        const _: () = {
            extern "C" fn look_up() {
                $next.get();
            }
            #[used]
            #[cfg_attr(feature = "exports", unsafe(link_section = ".init_array"))]
            static AT_LOAD: extern "C" fn() = look_up;
        };
    };
}
pub(super) use next;
