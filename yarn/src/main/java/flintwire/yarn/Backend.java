package flintwire.yarn;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.nio.file.Path;
import java.util.Map;
import java.util.TreeMap;
import org.fusesource.leveldbjni.JniDBFactory;
import org.iq80.leveldb.DB;
import org.iq80.leveldb.DBIterator;
import org.iq80.leveldb.ReadOptions;
import org.iq80.leveldb.WriteBatch;
import org.iq80.leveldb.WriteOptions;
import org.rocksdb.FlushOptions;
import org.rocksdb.RocksDB;
import org.rocksdb.RocksDBException;
import org.rocksdb.RocksIterator;

/**
 * The engines in which Spark keeps its recovery stores. An engine may be missing from the class
 * path, so each is named only in a class of its own, and a call may throw a {@link LinkageError}.
 */
enum Backend {
  LEVELDB(".ldb"),
  ROCKSDB(".rdb");

  static final String NEEDS =
      "RocksDB needs Spark's own shuffle jar on this service's class path, and a java.io.tmpdir"
          + " where programs may run";

  final String extension;

  Backend(String extension) {
    this.extension = extension;
  }

  /** Opening a store changes its files. */
  Map<String, String> read(Path dir) throws IOException {
    return this == LEVELDB ? Level.read(dir) : Rocks.read(dir);
  }

  void create(Path dir, Map<String, String> rows) throws IOException {
    if (this == LEVELDB) {
      Level.create(dir, rows);
    } else {
      Rocks.create(dir, rows);
    }
  }

  private static final class Level {
    static Map<String, String> read(Path dir) throws IOException {
      Map<String, String> rows = new TreeMap<>();
      try (DB db = open(dir, false);
          DBIterator cursor = db.iterator(new ReadOptions().verifyChecksums(true))) {
        cursor.seekToFirst();
        cursor.forEachRemaining(
            row -> rows.put(new String(row.getKey(), UTF_8), new String(row.getValue(), UTF_8)));
      }
      return rows;
    }

    static void create(Path dir, Map<String, String> rows) throws IOException {
      try (DB db = open(dir, true);
          WriteBatch batch = db.createWriteBatch()) {
        rows.forEach((key, value) -> batch.put(key.getBytes(UTF_8), value.getBytes(UTF_8)));
        db.write(batch, new WriteOptions().sync(true));
      }
    }

    private static DB open(Path dir, boolean isNew) throws IOException {
      return JniDBFactory.factory.open(
          dir.toFile(), new org.iq80.leveldb.Options().createIfMissing(isNew).paranoidChecks(true));
    }
  }

  private static final class Rocks {
    static {
      // Tried only once: after a failure, as in a noexec directory, RocksDB's next attempt waits
      // for the first to finish.
      RocksDB.loadLibrary();
    }

    static Map<String, String> read(Path dir) throws IOException {
      Map<String, String> rows = new TreeMap<>();
      try (org.rocksdb.Options options = options();
          RocksDB db = RocksDB.openReadOnly(options, dir.toString());
          RocksIterator cursor = db.newIterator()) {
        for (cursor.seekToFirst(); cursor.isValid(); cursor.next()) {
          rows.put(new String(cursor.key(), UTF_8), new String(cursor.value(), UTF_8));
        }
        cursor.status();
      } catch (RocksDBException e) {
        throw new IOException(e);
      }
      return rows;
    }

    static void create(Path dir, Map<String, String> rows) throws IOException {
      try (org.rocksdb.Options options = options();
          RocksDB db = RocksDB.open(options.setCreateIfMissing(true), dir.toString());
          FlushOptions flush = new FlushOptions()) {
        for (Map.Entry<String, String> row : rows.entrySet()) {
          db.put(row.getKey().getBytes(UTF_8), row.getValue().getBytes(UTF_8));
        }
        db.flush(flush.setWaitForFlush(true));
      } catch (RocksDBException e) {
        throw new IOException(e);
      }
    }

    private static org.rocksdb.Options options() {
      // By default it would drop, in silence, all that follows a damaged record.
      return new org.rocksdb.Options()
          .setWalRecoveryMode(org.rocksdb.WALRecoveryMode.TolerateCorruptedTailRecords);
    }
  }
}
