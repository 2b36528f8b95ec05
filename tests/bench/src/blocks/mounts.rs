//! Other file systems, mounted over the directory of the shuffle files. All need root.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Result, ensure};
use fuser::{
    BackgroundSession, Errno, FileAttr, FileHandle, FileType, Filesystem, INodeNo, InitFlags,
    KernelConfig, LockOwner, OpenFlags, ReplyAttr, ReplyData, ReplyWrite, Request, WriteFlags,
};
use tempfile::TempDir;

/// Dropping it unmounts it.
pub(super) struct Mount {
    path: PathBuf,
    _device: Option<BackgroundSession>,
    _scratch: TempDir,
    traffic: Arc<Mutex<Traffic>>,
}

/// What a device has read.
#[derive(Default, Clone, Copy)]
pub(super) struct Traffic {
    pub(super) reads: u64,
    pub(super) bytes: u64,
}

/// When a read of these bytes, asked for at this time, ends.
type Model = Box<dyn FnMut(Instant, Range<u64>) -> Instant + Send>;

impl Mount {
    /// Shows `dir` through overlayfs, as the layer that a container writes to.
    pub(super) fn overlay(dir: &Path) -> Result<Self> {
        let scratch = TempDir::new()?;
        let [lower, work] = ["lower", "work"].map(|name| scratch.path().join(name));
        [&lower, &work].iter().try_for_each(fs::create_dir)?;
        let [lower, upper, work] = [&lower, dir, &work].map(Path::display);
        let layers = format!("-olowerdir={lower},upperdir={upper},workdir={work}");
        run("mount", &["-toverlay", &layers, "overlay"], dir)?;
        Ok(Self {
            path: dir.into(),
            _device: None,
            _scratch: scratch,
            traffic: Arc::default(),
        })
    }

    /// A device that takes `delay` over each read, and serves any number at once.
    pub(super) fn slow_disk(dir: &Path, delay: Duration) -> Result<Self> {
        Self::modelled(dir, Box::new(move |asked_at, _| asked_at + delay))
    }

    /// A device that serves one read at a time, with 8 ms for a seek and 150 MB/s.
    pub(super) fn hard_disk(dir: &Path) -> Result<Self> {
        let (mut free_at, mut head) = (Instant::now(), 0);
        let model = move |asked_at: Instant, bytes: Range<u64>| {
            let seek = if bytes.start == head { 0 } else { 8000 };
            let time = Duration::from_micros(seek + (bytes.end - bytes.start) / 150);
            (free_at, head) = (free_at.max(asked_at) + time, bytes.end);
            free_at
        };
        Self::modelled(dir, Box::new(model))
    }

    pub(super) fn traffic(&self) -> Traffic {
        *self.traffic.lock().unwrap()
    }

    /// Hides `dir` under an empty ext4 file system, on a loop device over a file that FUSE serves.
    fn modelled(dir: &Path, model: Model) -> Result<Self> {
        let scratch = TempDir::new()?;
        let [image, delayed] = ["image", "delayed"].map(|name| scratch.path().join(name));
        let file = File::create_new(&image)?;
        file.set_len(DISK_SIZE)?;
        run(
            "mkfs.ext4",
            &["-qO^has_journal", "-Elazy_itable_init=0"],
            &image,
        )?;
        File::create_new(&delayed)?;
        let traffic = Arc::<Mutex<Traffic>>::default();
        let device = SlowFile::new(file, model, traffic.clone());
        let device = fuser::spawn_mount(device, &delayed, &fuser::Config::default())?;
        // Without direct IO, the loop device would read through a cache, one request at a time.
        let name = run("losetup", &["--find", "--show", "--direct-io=on"], &delayed)?;
        let mounted = run("mount", &["-onoatime", &name], dir);
        // A device that is in use is detached once it is unmounted.
        run("losetup", &["--detach"], name.as_ref())?;
        mounted?;
        Ok(Self {
            path: dir.into(),
            _device: Some(device),
            _scratch: scratch,
            traffic,
        })
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        if let Err(error) = run("umount", &[], &self.path) {
            eprintln!("{error}");
        }
    }
}

fn run(program: &str, options: &[&str], path: &Path) -> Result<String> {
    let output = Command::new(program).args(options).arg(path).output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program} failed: {complaint}");
    Ok(String::from_utf8(output.stdout)?.trim().into())
}

/// A file system whose root is one file.
struct SlowFile {
    file: Arc<File>,
    reads: mpsc::Sender<(Instant, u64, u32, ReplyData)>,
}

impl SlowFile {
    fn new(file: File, mut model: Model, traffic: Arc<Mutex<Traffic>>) -> Self {
        let (reads, queue) = mpsc::channel::<(Instant, u64, u32, ReplyData)>();
        let file = Arc::new(file);
        let source = file.clone();
        thread::spawn(move || {
            for (asked_at, offset, len, reply) in queue {
                let end = model(asked_at, offset..offset + u64::from(len));
                thread::sleep(end.saturating_duration_since(Instant::now()));
                let mut traffic = traffic.lock().unwrap();
                traffic.reads += 1;
                traffic.bytes += u64::from(len);
                let mut data = vec![0; len as usize];
                match source.read_exact_at(&mut data, offset) {
                    Ok(()) => reply.data(&data),
                    Err(_) => reply.error(Errno::EIO),
                }
            }
        });
        Self { file, reads }
    }
}

impl Filesystem for SlowFile {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        let is_deep = config.add_capabilities(InitFlags::FUSE_ASYNC_DIO).is_ok()
            && config.set_max_background(256).is_ok();
        is_deep
            .then_some(())
            .ok_or(io::ErrorKind::Unsupported.into())
    }

    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let attributes = FileAttr {
            ino,
            size: DISK_SIZE,
            blocks: DISK_SIZE / 512,
            atime: UNIX_EPOCH,
            mtime: UNIX_EPOCH,
            ctime: UNIX_EPOCH,
            crtime: UNIX_EPOCH,
            kind: FileType::RegularFile,
            perm: 0o600,
            nlink: 1,
            uid: 0,
            gid: 0,
            rdev: 0,
            flags: 0,
            blksize: 4096,
        };
        reply.attr(&Duration::from_secs(3600), &attributes);
    }

    fn read(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: u64,
        len: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        // A reply that is dropped fails its read.
        let _ = self.reads.send((Instant::now(), offset, len, reply));
    }

    fn write(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: u64,
        data: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        match self.file.write_all_at(data, offset) {
            Ok(()) => reply.written(data.len() as u32),
            Err(_) => reply.error(Errno::EIO),
        }
    }
}

const DISK_SIZE: u64 = 1 << 30;
