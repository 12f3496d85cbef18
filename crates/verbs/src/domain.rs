//! Protection domains.

use std::sync::Arc;

use crate::adapter::Claim;
use crate::device::check_unused;
use crate::{Context, Result};

struct Domain {
    number: u32,
    _claim: Claim,
    context: Context,
}

/// Ties regions to the queue pairs that may use them. Every clone counts as a user.
#[derive(Clone)]
pub struct ProtectionDomain(Arc<Domain>);

impl Context {
    pub fn create_domain(&self) -> Result<ProtectionDomain> {
        let claim = self.device().adapter().domains.claim()?;
        let number = self.device().next_domain_number();
        Ok(ProtectionDomain(Arc::new(Domain { number, _claim: claim, context: self.clone() })))
    }
}

impl ProtectionDomain {
    pub fn number(&self) -> u32 {
        self.0.number
    }

    #[inline]
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// Fails while a region, address handle or queue pair uses the domain. Otherwise a drop frees it.
    pub fn retire(&self) -> Result<()> {
        check_unused("protection domain", &self.0)
    }
}
