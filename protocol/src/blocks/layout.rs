use std::path::{Path, PathBuf};

use super::LayoutError;

/// The directories of an executor, over which its files are spread by the hash of their names.
///
/// ```
/// use std::path::Path;
/// use flintwire_protocol::blocks::DirLayout;
///
/// let layout = DirLayout::new(["/d0"], 64)?;
/// assert_eq!(layout.path("rdd_9_0"), Path::new("/d0/1d/rdd_9_0"));
/// # Ok::<(), flintwire_protocol::blocks::LayoutError>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DirLayout {
    dirs: Vec<String>,
    sub_dirs: i32,
}

impl DirLayout {
    /// `dirs`, each with `sub_dirs` subdirectories (`spark.diskStore.subDirectories`, usually 64).
    pub fn new(
        dirs: impl IntoIterator<Item = impl Into<String>>,
        sub_dirs: i32,
    ) -> Result<Self, LayoutError> {
        let dirs: Vec<String> = dirs.into_iter().map(Into::into).collect();
        if dirs.is_empty() {
            return Err(LayoutError::NoDirs);
        }
        if sub_dirs <= 0 {
            return Err(LayoutError::SubDirs(sub_dirs));
        }
        Ok(Self { dirs, sub_dirs })
    }

    /// The directories; there is at least one.
    pub fn dirs(&self) -> &[String] {
        &self.dirs
    }

    /// How many subdirectories each has; at least one.
    pub fn sub_dirs(&self) -> i32 {
        self.sub_dirs
    }

    /// Where the file of this name belongs. The name is not checked: one with a separator in it
    /// gives a path elsewhere.
    pub fn path(&self, file_name: &str) -> PathBuf {
        let hash = spark_hash(file_name);
        let dir = &self.dirs[hash % self.dirs.len()];
        let sub_dir = hash / self.dirs.len() % self.sub_dirs as usize;
        Path::new(dir).join(format!("{sub_dir:02x}/{file_name}"))
    }

    /// The position, among [`dirs`](Self::dirs), of the one in which the file of this name belongs.
    pub fn dir_index(&self, file_name: &str) -> usize {
        spark_hash(file_name) % self.dirs.len()
    }
}

fn spark_hash(file_name: &str) -> usize {
    // The minimum `i32` has no absolute value, and Spark makes it 0.
    java_hash(file_name).checked_abs().unwrap_or(0) as usize
}

/// Java's `String.hashCode`.
fn java_hash(text: &str) -> i32 {
    text.encode_utf16().fold(0, |hash: i32, unit| {
        hash.wrapping_mul(31).wrapping_add(unit.into())
    })
}
