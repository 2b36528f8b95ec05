package flintwire.yarn;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.hadoop.fs.FileUtil;

/**
 * One of the recovery stores of Spark's own service, which may or may not exist.
 *
 * <p>A mark in our state directory holds the time of the store's last change, as it was when the
 * store had nothing that ours lacks. A store that has changed since has been used by Spark.
 * The time is negated if we wrote the store.
 */
final class SparkStore {
  static final String EXECUTORS = "registeredExecutors";
  static final String SECRETS = "sparkShuffleRecovery";

  private static final String VERSION_KEY = "StoreVersion";

  final String name;
  final Backend backend;
  final Path dir;

  /** What the keys of its rows start with. */
  private final String prefix;

  private final Path mark;

  private SparkStore(Path recoveryDir, String name, String prefix, Backend backend) {
    this.name = name;
    this.backend = backend;
    this.prefix = prefix;
    dir = recoveryDir.resolve(name + backend.extension);
    mark = stateDir(recoveryDir).resolve(dir.getFileName() + ".seen");
  }

  static List<SparkStore> allIn(Path recoveryDir) {
    List<SparkStore> stores = new ArrayList<>();
    for (Backend backend : Backend.values()) {
      stores.add(new SparkStore(recoveryDir, EXECUTORS, "AppExecShuffleInfo", backend));
      stores.add(new SparkStore(recoveryDir, SECRETS, "AppCreds", backend));
      stores.add(new SparkStore(recoveryDir, "sparkShuffleMergeRecovery", "AppAttempt", backend));
    }
    return stores;
  }

  static Path stateDir(Path recoveryDir) {
    return recoveryDir.resolve("flintwire");
  }

  /** Zero if it does not exist. */
  long changedAt() {
    return Arrays.stream(files()).mapToLong(File::lastModified).reduce(dirTime(), Math::max);
  }

  /** Whether it may hold something that our store lacks. */
  boolean isUnseen() throws IOException {
    if (changedAt() != 0 && !Files.exists(mark)) {
      // This is decided once, since our store changes from now on.
      File ours = mark.resolveSibling("executors.redb").toFile();
      setMark(ours.lastModified() > changedAt() ? changedAt() : 0);
    }
    return changedAt() != 0 && Math.abs(readMark()) != changedAt();
  }

  /** Whether it is as {@link #write} left it. */
  boolean isOurs() throws IOException {
    return changedAt() != 0 && !isUnseen() && readMark() < 0;
  }

  void markSeen() throws IOException {
    setMark(changedAt());
  }

  /** Reads a copy, so the store itself stays as it is. */
  Map<String, String> read() throws IOException {
    Path copy = createPrivate(emptyScratch());
    try {
      for (File file : files()) {
        Files.copy(file.toPath(), copy.resolve(file.getName()));
      }
      Map<String, String> rows = backend.read(copy);
      String version = rows.remove(VERSION_KEY);
      if (version == null || !version.matches(".*\"major\":1[,}].*")) {
        throw new IOException("its version is " + version);
      }
      return rows;
    } finally {
      emptyScratch();
    }
  }

  /** Replaces its content with those of {@code rows} that belong in it. */
  void write(Map<String, String> rows) throws IOException {
    Map<String, String> own = new TreeMap<>(rows);
    own.keySet().removeIf(key -> !key.startsWith(prefix));
    if (own.isEmpty()) {
      delete();
      return;
    }
    own.put(VERSION_KEY, "{\"major\":1,\"minor\":0}");
    Path partial = createPrivate(emptyScratch());
    try {
      backend.create(partial, own);
      delete();
      Files.move(partial, dir);
    } finally {
      emptyScratch();
    }
    setMark(-changedAt());
  }

  void delete() throws IOException {
    if (Files.exists(dir) && !FileUtil.fullyDelete(dir.toFile())) {
      throw new IOException("cannot delete " + dir);
    }
    // Whatever appears here next is Spark's work.
    setMark(0);
  }

  private long dirTime() {
    return dir.toFile().lastModified();
  }

  private File[] files() {
    File[] files = dir.toFile().listFiles(File::isFile);
    return files == null ? new File[0] : files;
  }

  private long readMark() throws IOException {
    String text = new String(Files.readAllBytes(mark), UTF_8);
    return text.matches("-?\\d{1,18}") ? Long.parseLong(text) : 0;
  }

  private void setMark(long time) throws IOException {
    createPrivate(mark.getParent());
    Files.write(mark, Long.toString(time).getBytes(UTF_8));
  }

  /** The engines make their files, which hold secrets, with the NodeManager's umask. */
  private static Path createPrivate(Path dir) throws IOException {
    return Files.isDirectory(dir)
        ? dir
        : Files.createDirectories(dir, PosixFilePermissions.asFileAttribute(Program.PRIVATE));
  }

  private Path emptyScratch() {
    Path scratch = mark.resolveSibling("spark-store.tmp");
    FileUtil.fullyDelete(scratch.toFile());
    return scratch;
  }
}
