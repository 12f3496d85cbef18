//! Groups of processors that are near each other, and the spanning trees that respect them.

use std::collections::BTreeMap;
use std::time::Duration;

const BRANCHES: usize = 4;

pub(crate) struct Clusters {
    /// Each processor's cluster, if they are known.
    names: Option<Vec<usize>>,
    /// The members of each group, in order of rank.
    groups: Vec<Vec<usize>>,
    /// Each processor's group, and its place there.
    places: Vec<(usize, usize)>,
}

/// For each processor in turn, those near it that have no cluster yet make a new one.
pub(crate) fn map(
    count: usize,
    threshold: Duration,
    latency: impl Fn(usize, usize) -> Option<Duration>,
) -> Vec<usize> {
    let (mut names, mut next) = (vec![None; count], 0);
    for from in 0..count {
        let mut has_members = false;
        for (to, name) in names.iter_mut().enumerate() {
            if name.is_none() && (to == from || latency(from, to).is_some_and(|latency| latency < threshold))
            {
                (*name, has_members) = (Some(next), true);
            }
        }
        next += usize::from(has_members);
    }
    names.into_iter().flatten().collect()
}

impl Clusters {
    pub fn new(count: usize, names: Option<Vec<usize>>) -> Self {
        let mut named = BTreeMap::<_, Vec<_>>::new();
        for rank in 0..count {
            named.entry(names.as_ref().map(|names| names[rank])).or_default().push(rank);
        }
        let (groups, mut places): (Vec<_>, _) = (named.into_values().collect(), vec![(0, 0); count]);
        for (group, members) in groups.iter().enumerate() {
            members.iter().enumerate().for_each(|(place, &rank)| places[rank] = (group, place));
        }
        Self { names, groups, places }
    }

    pub fn name(&self, rank: usize) -> Option<usize> {
        self.names.as_ref().map(|names| names[rank])
    }

    /// To whom `rank` passes a broadcast. The root sends one copy to each other cluster, first since it is slowest.
    pub fn children(&self, root: usize, rank: usize) -> impl Iterator<Item = usize> {
        let (home, (members, head, step)) = (self.places[root].0, self.tree(root, rank));
        let others = self.groups.iter().enumerate().filter(move |&(other, _)| rank == root && other != home);
        let first = step * BRANCHES + 1;
        let near = (first..members.len().min(first + BRANCHES))
            .map(move |step| members[(head + step) % members.len()]);
        others.map(|(_, members)| members[0]).chain(near)
    }

    pub fn passes_on(&self, root: usize, rank: usize) -> bool {
        self.children(root, rank).next().is_some()
    }

    pub fn parent(&self, root: usize, rank: usize) -> Option<usize> {
        match self.tree(root, rank) {
            (_, _, 0) => (rank != root).then_some(root),
            (members, head, step) => Some(members[(head + (step - 1) / BRANCHES) % members.len()]),
        }
    }

    /// The members of `rank`'s group, the place of the one that heads their tree, and how far after it `rank` is.
    fn tree(&self, root: usize, rank: usize) -> (&[usize], usize, usize) {
        let ((home, root_place), (group, place)) = (self.places[root], self.places[rank]);
        let (members, head) = (&self.groups[group], if group == home { root_place } else { 0 });
        (members, head, (place + members.len() - head) % members.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broadcast_reaches_everyone_once_and_each_other_cluster_by_one_link() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in 1..60 {
            let names: Vec<_> = (0..count).map(|_| random.usize(..1 + count % 4) * 7).collect();
            let clusters = Clusters::new(count, Some(names.clone()));
            for root in 0..count {
                let (mut reached, mut crossings, mut next) = (vec![root], 0, 0);
                while let Some(&rank) = reached.get(next) {
                    for child in clusters.children(root, rank) {
                        assert!(!reached.contains(&child));
                        assert_eq!(clusters.parent(root, child), Some(rank));
                        crossings += usize::from(names[child] != names[rank]);
                        reached.push(child);
                    }
                    next += 1;
                }
                assert_eq!((reached.len(), crossings), (count, clusters.groups.len() - 1));
            }
        }
    }

    #[test]
    fn nearness_is_not_transitive() {
        let on_a_line = |from: usize, to: usize| Some(Duration::from_millis(from.abs_diff(to) as u64));
        assert_eq!(map(4, Duration::from_millis(2), on_a_line), [0, 0, 1, 2]);
        assert_eq!(map(3, Duration::from_millis(2), |_, _| None), [0, 1, 2]);
    }
}
