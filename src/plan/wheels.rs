//! Which wheels share a layer. A wheel's place depends on its own name and size, so a changed pin moves no other.

use std::cmp::Reverse;

use crate::digest::Digest;
use crate::lock::Lock;
use crate::sources::Package;

const GROUPS: u8 = 4;
/// A wheel of this many bytes is worth a layer of its own.
const LARGE: u64 = 15_000_000;

pub fn is_cuda(package: &Package) -> bool {
    package.name.starts_with("nvidia-") && package.file.ends_with("x86_64.whl")
}

fn group(package: &Package) -> u8 {
    Digest::of(&package.name).bytes()[0] % GROUPS
}

/// At most `room` layers, but never fewer than TensorFlow's and the groups.
pub fn layers(lock: &Lock, room: usize) -> Vec<(String, Vec<Package>)> {
    let is_tensorflow = |package: &Package| package.name == lock.stack.distribution;
    let mut alone: Vec<&Package> =
        lock.pip.iter().filter(|it| is_tensorflow(it) || is_cuda(it) || it.size >= LARGE).collect();
    alone.sort_by_key(|it| (!is_tensorflow(it), !is_cuda(it), Reverse(it.size)));
    alone.truncate(room.saturating_sub(GROUPS.into()).max(1));
    alone.sort_by_key(|it| (!is_cuda(it), !is_tensorflow(it), &it.name));
    let grouped = (0..GROUPS).map(|index| {
        let members = lock.pip.iter().filter(|it| group(it) == index && !alone.contains(it));
        (format!("wheels {}", index + 1), members.cloned().collect::<Vec<_>>())
    });
    let own = alone.iter().map(|package| (package.name.clone(), vec![(*package).clone()]));
    own.chain(grouped).filter(|(_, packages)| !packages.is_empty()).collect()
}

/// The distributions that are compiled together. The first, which names none, is the standard library.
pub fn bytecode_partitions(lock: &Lock) -> Vec<(String, Vec<String>)> {
    let tensorflow = &lock.stack.distribution;
    let grouped = (0..GROUPS).map(|index| {
        let members = lock.pip.iter().filter(|it| group(it) == index && !is_cuda(it) && it.name != *tensorflow);
        (format!("bytecode {}", index + 1), members.map(|it| it.name.clone()).collect::<Vec<_>>())
    });
    let own =
        [("bytecode python".to_owned(), Vec::new()), ("bytecode tensorflow".to_owned(), vec![tensorflow.clone()])];
    own.into_iter().chain(grouped.filter(|(_, names)| !names.is_empty())).collect()
}
