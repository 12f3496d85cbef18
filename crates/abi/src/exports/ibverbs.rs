//! libibverbs' public symbols.

use super::export;
use crate::unsupported;

export!("@@IBVERBS_1.1":
    ibv_get_device_list => unsupported::null,
    ibv_resize_cq => unsupported::errno,
    ibv_rereg_mr => unsupported::minus_one,
);
export!("@IBVERBS_1.0": ibv_get_device_list => unsupported::null);
export!(execute_ioctl => unsupported::errno);
