//! The system calls that the supervisor hears of: the filter that sends them, and their meaning.

use libc::{
    AT_FDCWD, AT_SYMLINK_NOFOLLOW, BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET,
    BPF_W, O_CREAT, O_EXCL, O_NOFOLLOW, O_RDWR, O_TRUNC, O_WRONLY, seccomp_data, sock_filter,
};

/// The kernel's AUDIT_ARCH_X86_64 and AUDIT_ARCH_I386. One number means different calls in the two.
const X86_64: u32 = 0xc000_003e;
const I386: u32 = 0x4000_0003;
const WRITES: i32 = O_WRONLY | O_RDWR | O_CREAT | O_TRUNC;

/// A file, as a call names it.
#[derive(Clone, Copy)]
pub struct Place {
    /// The descriptor that a relative path starts from.
    pub from: i32,
    /// The address of the path. With 0 or an empty path, the file is `from` itself.
    pub path: u64,
    pub follows_link: bool,
}

pub enum Call {
    Stat {
        file: Place,
        answer: u64,
    },
    Statx {
        file: Place,
        mask: u32,
        answer: u64,
    },
    Chown {
        file: Place,
        uid: Option<u32>,
        gid: Option<u32>,
    },
    Chmod(Place),
    SetTimes {
        file: Place,
        to_now: bool,
    },
    SetAttribute {
        name: u64,
    },
    OpenToWrite {
        file: Place,
        creates: bool,
        must_be_new: bool,
    },
    AskToWrite(Place),
    Create(Place),
    Remove(Place),
    Rename {
        from: Place,
        to: Place,
    },
}

/// Why a call is of interest.
#[derive(Clone, Copy, PartialEq)]
pub enum Topic {
    /// It gives a file an owner.
    Owning,
    /// It shows a file's owner.
    Looking,
    /// It may make a file, which then needs an owner, or change a mode.
    Making,
    /// It changes a file in another way that takes a permission.
    Changing,
}

type Arguments = [u64; 6];

struct Watched {
    architecture: u32,
    number: u32,
    topic: Topic,
    /// An argument's index, and bits of which it must have one.
    only_with: Option<(usize, i32)>,
    meaning: fn(&Arguments) -> Call,
}

const fn call(number: u32, topic: Topic, meaning: fn(&Arguments) -> Call) -> Watched {
    Watched {
        architecture: X86_64,
        number,
        topic,
        only_with: None,
        meaning,
    }
}

impl Watched {
    const fn only_with(mut self, argument: usize, bits: i32) -> Self {
        self.only_with = Some((argument, bits));
        self
    }

    const fn in_32_bits(mut self) -> Self {
        self.architecture = I386;
        self
    }
}

/// By their numbers in the kernel's tables. `a` holds the arguments.
#[rustfmt::skip]
const WATCHED: &[Watched] = {
    use Call::*;
    use Topic::*;
    &[
        /* chown */ call(92, Owning, |a| chown(named(a[0]), a[1], a[2])),
        /* fchown */ call(93, Owning, |a| chown(opened(a[0]), a[1], a[2])),
        /* lchown */ call(94, Owning, |a| chown(entry(a[0]), a[1], a[2])),
        /* fchownat */ call(260, Owning, |a| chown(at(a[0], a[1], a[4]), a[2], a[3])),
        /* lchown32 */ call(198, Owning, |a| chown(entry(a[0]), a[1], a[2])).in_32_bits(),
        /* fchown32 */ call(207, Owning, |a| chown(opened(a[0]), a[1], a[2])).in_32_bits(),
        /* chown32 */ call(212, Owning, |a| chown(named(a[0]), a[1], a[2])).in_32_bits(),
        /* fchownat */ call(298, Owning, |a| chown(at(a[0], a[1], a[4]), a[2], a[3])).in_32_bits(),
        /* setxattr */ call(188, Owning, |a| SetAttribute { name: a[1] }),
        /* lsetxattr */ call(189, Owning, |a| SetAttribute { name: a[1] }),
        /* fsetxattr */ call(190, Owning, |a| SetAttribute { name: a[1] }),

        /* stat */ call(4, Looking, |a| Stat { file: named(a[0]), answer: a[1] }),
        /* fstat */ call(5, Looking, |a| Stat { file: opened(a[0]), answer: a[1] }),
        /* lstat */ call(6, Looking, |a| Stat { file: entry(a[0]), answer: a[1] }),
        /* newfstatat */ call(262, Looking, |a| Stat { file: at(a[0], a[1], a[3]), answer: a[2] }),
        /* statx */ call(332, Looking, |a| Statx { file: at(a[0], a[1], a[2]), mask: a[3] as u32, answer: a[4] }),

        /* open */ call(2, Making, |a| open(named(a[0]), a[1] as i32)).only_with(1, WRITES),
        /* openat */ call(257, Making, |a| open(at(a[0], a[1], 0), a[2] as i32)).only_with(2, WRITES),
        /* creat */ call(85, Making, |a| open(named(a[0]), O_CREAT)),
        /* mkdir */ call(83, Making, |a| Create(entry(a[0]))),
        /* mkdirat */ call(258, Making, |a| Create(entry_at(a[0], a[1]))),
        /* chmod */ call(90, Making, |a| Chmod(named(a[0]))),
        /* fchmod */ call(91, Making, |a| Chmod(opened(a[0]))),
        /* fchmodat */ call(268, Making, |a| Chmod(at(a[0], a[1], 0))),
        /* fchmodat2 */ call(452, Making, |a| Chmod(at(a[0], a[1], a[3]))),
        /* rename */ call(82, Making, |a| Rename { from: entry(a[0]), to: entry(a[1]) }),
        /* renameat */ call(264, Making, |a| Rename { from: entry_at(a[0], a[1]), to: entry_at(a[2], a[3]) }),
        /* renameat2 */ call(316, Making, |a| Rename { from: entry_at(a[0], a[1]), to: entry_at(a[2], a[3]) }),

        /* mknod */ call(133, Changing, |a| Create(entry(a[0]))),
        /* mknodat */ call(259, Changing, |a| Create(entry_at(a[0], a[1]))),
        /* link */ call(86, Changing, |a| Create(entry(a[1]))),
        /* linkat */ call(265, Changing, |a| Create(entry_at(a[2], a[3]))),
        /* symlink */ call(88, Changing, |a| Create(entry(a[1]))),
        /* symlinkat */ call(266, Changing, |a| Create(entry_at(a[1], a[2]))),
        /* rmdir */ call(84, Changing, |a| Remove(entry(a[0]))),
        /* unlink */ call(87, Changing, |a| Remove(entry(a[0]))),
        /* unlinkat */ call(263, Changing, |a| Remove(entry_at(a[0], a[1]))),
        /* truncate */ call(76, Changing, |a| open(named(a[0]), O_WRONLY)),
        /* utimensat */ call(280, Changing, |a| SetTimes { file: at(a[0], a[1], a[3]), to_now: a[2] == 0 }),
        /* access */ call(21, Changing, |a| AskToWrite(named(a[0]))).only_with(1, libc::W_OK),
        /* faccessat */ call(269, Changing, |a| AskToWrite(at(a[0], a[1], 0))).only_with(2, libc::W_OK),
        /* faccessat2 */ call(439, Changing, |a| AskToWrite(at(a[0], a[1], a[3]))).only_with(2, libc::W_OK),
    ]
};

fn at(from: u64, path: u64, flags: u64) -> Place {
    Place {
        from: from as i32,
        path,
        follows_link: flags as i32 & AT_SYMLINK_NOFOLLOW == 0,
    }
}

fn named(path: u64) -> Place {
    at(AT_FDCWD as u64, path, 0)
}

fn opened(descriptor: u64) -> Place {
    at(descriptor, 0, 0)
}

/// A folder's entry, be it a link or not.
fn entry_at(from: u64, path: u64) -> Place {
    at(from, path, AT_SYMLINK_NOFOLLOW as u64)
}

fn entry(path: u64) -> Place {
    entry_at(AT_FDCWD as u64, path)
}

fn chown(file: Place, uid: u64, gid: u64) -> Call {
    let given = |id: u64| Some(id as u32).filter(|id| *id != u32::MAX);
    Call::Chown {
        file,
        uid: given(uid),
        gid: given(gid),
    }
}

fn open(mut file: Place, flags: i32) -> Call {
    file.follows_link = flags & (O_NOFOLLOW | O_EXCL) == 0;
    Call::OpenToWrite {
        file,
        creates: flags & O_CREAT != 0,
        must_be_new: flags & O_CREAT != 0 && flags & O_EXCL != 0,
    }
}

impl Call {
    pub fn of(data: &seccomp_data) -> Option<Self> {
        let is_it = |it: &&Watched| (it.architecture, it.number) == (data.arch, data.nr as u32);
        Some((WATCHED.iter().find(is_it)?.meaning)(&data.args))
    }
}

/// The program by which the kernel picks the calls of these topics.
pub fn filter(topics: &[Topic]) -> Vec<sock_filter> {
    let mut filter = Vec::new();
    for architecture in [X86_64, I386] {
        let mut own = vec![load(std::mem::offset_of!(seccomp_data, nr))];
        for watched in WATCHED {
            if watched.architecture == architecture && topics.contains(&watched.topic) {
                let verdict = verdict(watched);
                own.push(skip_unless(BPF_JEQ, watched.number, verdict.len()));
                own.extend(verdict);
            }
        }
        filter.push(load(std::mem::offset_of!(seccomp_data, arch)));
        filter.push(skip_unless(BPF_JEQ, architecture, own.len()));
        filter.extend(own);
    }
    filter.push(finish(libc::SECCOMP_RET_ALLOW));
    filter
}

fn verdict(watched: &Watched) -> Vec<sock_filter> {
    let notify = finish(libc::SECCOMP_RET_USER_NOTIF);
    let Some((argument, bits)) = watched.only_with else {
        return vec![notify];
    };
    vec![
        load(std::mem::offset_of!(seccomp_data, args) + argument * size_of::<u64>()),
        skip_unless(BPF_JSET, bits as u32, 1),
        notify,
        finish(libc::SECCOMP_RET_ALLOW),
    ]
}

fn load(offset: usize) -> sock_filter {
    instruction(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0)
}

fn skip_unless(test: u32, value: u32, instructions: usize) -> sock_filter {
    instruction(BPF_JMP | test | BPF_K, value, instructions)
}

fn finish(action: u32) -> sock_filter {
    instruction(BPF_RET, action, 0)
}

fn instruction(code: u32, k: u32, skip: usize) -> sock_filter {
    sock_filter {
        code: code as u16,
        jt: 0,
        jf: skip.try_into().expect("the filter is short"),
        k,
    }
}
