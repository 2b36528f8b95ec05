//! A FUSE file system that shows another directory, and can hang or be slow. Mounting it needs root.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fuser::*;

/// The calls that a fault can pick.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Call {
    Read,
    Write,
    Sync,
    Other,
}

pub(crate) struct FaultyDisk {
    shared: Arc<Shared>,
    _session: BackgroundSession,
}

type Task = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct Shared {
    /// By inode. Files keep the inodes of those that they show.
    paths: Mutex<HashMap<u64, PathBuf>>,
    faults: Mutex<Faults>,
}

#[derive(Default)]
struct Faults {
    hanging: Vec<Call>,
    held: Vec<Task>,
    is_nearly_full: bool,
    slow_reads: Option<mpsc::Sender<Task>>,
}

impl FaultyDisk {
    /// Shows `content` at `mount_point`. The test must not touch the mount point while it hangs.
    pub(crate) fn mount(content: &Path, mount_point: &Path) -> Self {
        [content, mount_point]
            .iter()
            .try_for_each(fs::create_dir_all)
            .unwrap();
        let shared = Arc::<Shared>::default();
        shared.paths.lock().unwrap().insert(1, content.into());
        let session = spawn_mount(Server(shared.clone()), mount_point, &Config::default());
        let _session = session.expect("mounting FUSE needs root and /dev/fuse");
        Self { shared, _session }
    }

    pub(crate) fn hang(&self, calls: &[Call]) {
        self.shared.faults.lock().unwrap().hanging = calls.into();
    }

    pub(crate) fn hang_whole(&self) {
        self.hang(&[Call::Read, Call::Write, Call::Sync, Call::Other]);
    }

    pub(crate) fn calls_held(&self) -> usize {
        self.shared.faults.lock().unwrap().held.len()
    }

    /// From now on it serves one read at a time, and each takes `delay`.
    pub(crate) fn slow_down(&self, delay: Duration) {
        let (sender, reads) = mpsc::channel::<Task>();
        self.shared.faults.lock().unwrap().slow_reads = Some(sender);
        thread::spawn(move || {
            for read in reads {
                thread::sleep(delay);
                read();
            }
        });
    }

    /// Only what it says of itself: writes still succeed.
    pub(crate) fn fill(&self) {
        self.shared.faults.lock().unwrap().is_nearly_full = true;
    }

    pub(crate) fn recover(&self) {
        let faults = std::mem::take(&mut *self.shared.faults.lock().unwrap());
        faults.held.into_iter().for_each(|task| task());
    }
}

impl Drop for FaultyDisk {
    fn drop(&mut self) {
        self.recover();
    }
}

struct Server(Arc<Shared>);

impl Server {
    fn serve(
        &self,
        call: Call,
        ino: INodeNo,
        work: impl FnOnce(&Shared, PathBuf) + Send + 'static,
    ) {
        let (shared, path) = (self.0.clone(), self.0.paths.lock().unwrap()[&ino.0].clone());
        let task: Task = Box::new(move || work(&shared, path));
        let mut faults = self.0.faults.lock().unwrap();
        match &faults.slow_reads {
            _ if faults.hanging.contains(&call) => faults.held.push(task),
            Some(queue) if call == Call::Read => queue.send(task).unwrap(),
            _ => task(),
        }
    }
}

impl Shared {
    fn attributes(&self, path: PathBuf) -> io::Result<FileAttr> {
        let (found, mut paths) = (path.metadata()?, self.paths.lock().unwrap());
        let ino = if paths[&1] == path { 1 } else { found.ino() };
        paths.insert(ino, path);
        Ok(FileAttr {
            ino: INodeNo(ino),
            size: found.len(),
            blocks: found.blocks(),
            atime: found.accessed()?,
            mtime: found.modified()?,
            ctime: found.modified()?,
            crtime: UNIX_EPOCH,
            kind: FileType::from_std(found.file_type()).unwrap(),
            perm: found.mode() as u16 & 0o777,
            nlink: found.nlink() as u32,
            uid: found.uid(),
            gid: found.gid(),
            rdev: 0,
            flags: 0,
            blksize: 4096,
        })
    }
}

/// Calls `$method` of `$reply` with what a call gave, or passes its error on.
macro_rules! reply {
    ($reply:ident, $outcome:expr, |$found:pat_param| $method:ident($($argument:expr),*)) => {
        match $outcome {
            Ok($found) => $reply.$method($($argument),*),
            Err(error) => $reply.error(Errno::from(error)),
        }
    };
}

/// Nothing is cached, so every call reaches the server.
const TTL: &Duration = &Duration::ZERO;
const UNCACHED: FopenFlags = FopenFlags::FOPEN_DIRECT_IO;

#[rustfmt::skip]
impl Filesystem for Server {
    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let name = name.to_owned();
        self.serve(Call::Other, parent, move |fs, dir| {
            reply!(reply, fs.attributes(dir.join(name)), |found| entry(TTL, &found, Generation(0)));
        });
    }

    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        self.serve(Call::Other, ino, |fs, path| reply!(reply, fs.attributes(path), |found| attr(TTL, &found)));
    }

    fn setattr(
        &self, _: &Request, ino: INodeNo, _: Option<u32>, _: Option<u32>, _: Option<u32>, size: Option<u64>,
        _: Option<TimeOrNow>, _: Option<TimeOrNow>, _: Option<SystemTime>, _: Option<FileHandle>,
        _: Option<SystemTime>, _: Option<SystemTime>, _: Option<SystemTime>, _: Option<BsdFileFlags>,
        _: bool, reply: ReplyAttr,
    ) {
        self.serve(Call::Other, ino, move |fs, path| {
            let cut = size.map_or(Ok(()), |len| File::options().write(true).open(&path)?.set_len(len));
            reply!(reply, cut.and_then(|()| fs.attributes(path)), |found| attr(TTL, &found));
        });
    }

    fn create(
        &self, _: &Request, parent: INodeNo, name: &OsStr, _: u32, _: u32, _: i32, _: bool, _: Owner,
        reply: ReplyCreate,
    ) {
        let name = name.to_owned();
        self.serve(Call::Other, parent, move |fs, dir| {
            let made = File::create(dir.join(&name)).and_then(|_| fs.attributes(dir.join(name)));
            reply!(reply, made, |found| created(TTL, &found, Generation(0), FileHandle(0), UNCACHED));
        });
    }

    /// Only for the operators' socket.
    fn mknod(&self, _: &Request, parent: INodeNo, name: &OsStr, _: u32, _: u32, _: u32, _: Owner, reply: ReplyEntry) {
        let name = name.to_owned();
        self.serve(Call::Other, parent, move |fs, dir| {
            let made = UnixListener::bind(dir.join(&name)).and_then(|_| fs.attributes(dir.join(name)));
            reply!(reply, made, |found| entry(TTL, &found, Generation(0)));
        });
    }

    fn rename(
        &self, _: &Request, parent: INodeNo, from: &OsStr, _: INodeNo, to: &OsStr, _: RenameFlags,
        _: Option<Owner>, reply: ReplyEmpty,
    ) {
        let (from, to) = (from.to_owned(), to.to_owned());
        self.serve(Call::Other, parent, move |fs, dir| {
            let renamed = fs::rename(dir.join(from), dir.join(&to));
            reply!(reply, renamed.and_then(|()| fs.attributes(dir.join(to))), |_| ok());
        });
    }

    fn unlink(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let name = name.to_owned();
        self.serve(Call::Other, parent, move |_, dir| reply!(reply, fs::remove_file(dir.join(name)), |()| ok()));
    }

    fn open(&self, _: &Request, ino: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        self.serve(Call::Other, ino, |_, _| reply.opened(FileHandle(0), UNCACHED));
    }

    fn read(
        &self, _: &Request, ino: INodeNo, _: FileHandle, offset: u64, len: u32, _: OpenFlags,
        _: Option<LockOwner>, reply: ReplyData,
    ) {
        self.serve(Call::Read, ino, move |_, path| {
            let mut buffer = vec![0; len as usize];
            let read = File::open(path).and_then(|file| file.read_at(&mut buffer, offset));
            reply!(reply, read, |len| data(&buffer[..len]));
        });
    }

    fn write(
        &self, _: &Request, ino: INodeNo, _: FileHandle, offset: u64, data: &[u8], _: WriteFlags,
        _: OpenFlags, _: Option<LockOwner>, reply: ReplyWrite,
    ) {
        let data = data.to_owned();
        self.serve(Call::Write, ino, move |_, path| {
            let done = File::options().write(true).open(path).and_then(|f| f.write_all_at(&data, offset));
            reply!(reply, done, |()| written(data.len() as u32));
        });
    }

    fn flush(&self, _: &Request, ino: INodeNo, _: FileHandle, _: LockOwner, reply: ReplyEmpty) {
        self.serve(Call::Other, ino, |_, _| reply.ok());
    }

    fn fsync(&self, _: &Request, ino: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        self.serve(Call::Sync, ino, |_, _| reply.ok());
    }

    fn statfs(&self, _: &Request, ino: INodeNo, reply: ReplyStatfs) {
        let free = if self.0.faults.lock().unwrap().is_nearly_full { 10 } else { 900 };
        self.serve(Call::Other, ino, move |_, _| reply.statfs(1000, free, free, 0, 0, 4096, 255, 4096));
    }
}
