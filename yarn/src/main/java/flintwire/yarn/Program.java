package flintwire.yarn;

import static java.nio.file.LinkOption.NOFOLLOW_LINKS;
import static java.nio.file.StandardCopyOption.ATOMIC_MOVE;
import static java.nio.file.StandardCopyOption.REPLACE_EXISTING;

import java.io.IOException;
import java.io.InputStream;
import java.net.URL;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.nio.file.attribute.PosixFilePermission;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;

/** Finds the program: the one that the settings name, or else the one in this jar, unpacked. */
final class Program {
  static final Set<PosixFilePermission> PRIVATE = PosixFilePermissions.fromString("rwx------");

  private static final int WRITABLE_BY_GROUP_OR_OTHERS = 0022;
  private static final int STICKY = 01000;

  private Program() {}

  /** Unpacks anew at each call, so neither an older jar's copy nor a cleaner does any harm. */
  static String find(Settings settings, Path recoveryDir) throws IOException {
    if (!settings.program().isEmpty()) {
      return settings.program();
    }
    String arch = System.getProperty("os.arch");
    URL bundled = Program.class.getResource("linux-" + arch + "/flintwire");
    if (bundled == null) {
      return "flintwire";
    }
    List<Path> parents = new ArrayList<>(settings.localDirs());
    if (recoveryDir != null) {
      parents.add(0, recoveryDir);
    }
    parents.add(Paths.get(System.getProperty("java.io.tmpdir")));
    List<String> faults = new ArrayList<>();
    for (Path parent : parents) {
      try {
        return unpack(bundled, parent.toRealPath()).toString();
      } catch (IOException e) {
        faults.add(e.toString());
      }
    }
    throw new IOException(
        "The program cannot be unpacked anywhere; set spark.flintwire.yarn.program: " + faults);
  }

  private static Path unpack(URL bundled, Path parent) throws IOException {
    int user = thisUser();
    for (Path above = parent; above != null; above = above.getParent()) {
      int mode = attribute(above, "mode");
      boolean isShared = (mode & WRITABLE_BY_GROUP_OR_OTHERS) != 0 && (mode & STICKY) == 0;
      int owner = attribute(above, "uid");
      if (isShared || (owner != user && owner != 0)) {
        throw new IOException("other users can write to " + above);
      }
    }
    Path dir = parent.resolve("flintwire-program-" + user);
    if (!Files.exists(dir, NOFOLLOW_LINKS)) {
      Files.createDirectory(dir, PosixFilePermissions.asFileAttribute(PRIVATE));
    }
    if (attribute(dir, "uid") != user
        || !Files.getPosixFilePermissions(dir, NOFOLLOW_LINKS).equals(PRIVATE)) {
      throw new IOException(dir + " is not a private directory of the NodeManager's user");
    }
    // A child may still be running the old file, so that is replaced and not overwritten.
    Path partial = dir.resolve("flintwire.partial");
    try (InputStream content = bundled.openStream()) {
      Files.copy(content, partial, REPLACE_EXISTING);
      Files.setPosixFilePermissions(partial, PRIVATE);
      if (!Files.isExecutable(partial)) {
        throw new IOException("programs may not run in " + dir);
      }
      return Files.move(partial, dir.resolve("flintwire"), ATOMIC_MOVE);
    } finally {
      Files.deleteIfExists(partial);
    }
  }

  static int thisUser() throws IOException {
    return (Integer) Files.getAttribute(Paths.get("/proc/self"), "unix:uid");
  }

  private static int attribute(Path path, String name) throws IOException {
    return (Integer) Files.getAttribute(path, "unix:" + name, NOFOLLOW_LINKS);
  }
}
