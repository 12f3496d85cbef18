//! What a processor tells the others as the job starts.

use std::fmt;
use std::net::SocketAddr;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Card {
    pub address: SocketAddr,
    /// A caller repeats it, so that a stray client is not taken for a processor.
    pub password: u64,
    pub cluster: Option<usize>,
    /// The CPUs that it may run on, folded into these bits.
    pub cpus: u128,
    /// The settings on which all must agree.
    pub terms: String,
    pub host: String,
}

impl Card {
    pub fn parse(text: &str) -> Option<Self> {
        let mut lines = text.split('\n');
        Some(Self {
            address: lines.next()?.parse().ok()?,
            password: lines.next()?.parse().ok()?,
            cluster: lines.next()?.parse().ok(),
            cpus: lines.next()?.parse().ok()?,
            terms: lines.next()?.into(),
            host: lines.next()?.into(),
        })
    }
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { address, password, cluster, cpus, terms, host } = self;
        let cluster = cluster.map_or_else(String::new, |cluster| cluster.to_string());
        write!(f, "{address}\n{password}\n{cluster}\n{cpus}\n{terms}\n{host}")
    }
}
