import java.io.BufferedReader;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.ObjectInputStream;
import java.io.ObjectOutputStream;
import java.io.ObjectStreamClass;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.HexFormat;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.LinkedList;
import java.util.List;
import java.util.Map;
import java.util.PriorityQueue;
import java.util.Properties;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.Vector;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.spark.util.SerializableBuffer;
import scala.Tuple2;
import scala.Tuple3;

/**
 * Shows how this JVM writes values, and what it makes of ours. Each line of input gets one answer:
 *
 * <ul>
 *   <li>{@code samples}: lines of a kind, a name and a stream in hex, then {@code end}
 *   <li>{@code read HEX}: the value's text in brackets, or the exception
 *   <li>{@code echo HEX}: the value as this JVM writes it, or the exception
 *   <li>{@code fields CLASS}: the names of its serialized fields
 * </ul>
 */
public final class JvmValues {
  private JvmValues() {}

  public static void main(String[] args) throws Exception {
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line; (line = input.readLine()) != null; ) {
      String[] words = line.split(" ");
      try {
        switch (words[0]) {
          case "samples" -> samples();
          case "read" -> System.out.println(describe(read(words[1])));
          case "echo" -> System.out.println(write(read(words[1])));
          default -> System.out.println(fields(Class.forName(words[1])));
        }
      } catch (IOException | ReflectiveOperationException | RuntimeException e) {
        System.out.println(e);
      }
    }
  }

  /** A kind such as {@code seq3} holds the strings "0" to "2"; a map gives each its number. */
  private static void samples() throws IOException, ReflectiveOperationException {
    for (int size : new int[] {0, 1, 3, 40}) {
      List<String> items = IntStream.range(0, size).mapToObj(String::valueOf).toList();
      var map = new LinkedHashMap<String, Integer>();
      items.forEach(item -> map.put(item, Integer.valueOf(item)));
      javaCollections(items, map);
      scalaCollections(items, map);
    }
    print("seq2000", vectorGrownBothWays(2000));
    var range = new scala.collection.immutable.Range.Inclusive(2, 8, 3);
    print("[2,5,8]", range);
    print("[2,5,8]", new int[] {2, 5, 8});
    print("[2,5,8]", scala.Predef.wrapLongArray(new long[] {2, 5, 8}));
    print("[2,5]", scala.collection.immutable.Range$.MODULE$.apply(2, 8, 3));
    print("[2,5]", new scala.Tuple2$mcIJ$sp(2, 5));
    print("[\"a\",5]", new Tuple2<>("a", 5));
    print("[\"a\",5,true]", new Tuple3<>("a", 5, true));
    print("[2,5,8]", new SerializableBuffer(ByteBuffer.wrap(new byte[] {2, 5, 8})));
    var chunks =
        new ByteBuffer[] {ByteBuffer.wrap(new byte[] {2}), ByteBuffer.wrap(new byte[] {5, 8})};
    print("[2,5,8]", new org.apache.spark.util.io.ChunkedByteBuffer(chunks));
    print("\"SECONDS\"", java.util.concurrent.TimeUnit.SECONDS);
    print("bytes3000", new SerializableBuffer(ByteBuffer.wrap(new byte[3000])));
    String master = "deploy.master.Application deploy.master.Driver deploy.master.Recovery";
    for (String name : (master + " deploy.master.Worker deploy.Executor Task").split(" ")) {
      var states = (scala.Enumeration) module("org.apache.spark." + name + "State");
      for (int id = 0; id < states.maxId(); id++) {
        print("\"" + states.apply(id) + "\"", states.apply(id));
      }
    }
    System.out.println("end");
  }

  private static void javaCollections(List<String> items, Map<String, Integer> map)
      throws IOException {
    int size = items.size();
    print("seq" + size, new ArrayList<>(items), new LinkedList<>(items), new ArrayDeque<>(items));
    print("seq" + size, new Vector<>(items), new CopyOnWriteArrayList<>(items), items);
    print("seq" + size, new ConcurrentLinkedQueue<>(items), new LinkedBlockingQueue<>(items));
    print("seq" + size, Arrays.asList(items.toArray()), List.of(items.toArray()));
    print("seq" + size, Collections.unmodifiableList(new ArrayList<>(items)));
    print("seq" + size, Collections.synchronizedList(new ArrayList<>(items)));
    print("set" + size, new HashSet<>(items), new LinkedHashSet<>(items), new TreeSet<>(items));
    print("set" + size, Set.copyOf(items), Collections.unmodifiableSet(new HashSet<>(items)));
    print("set" + size, new PriorityQueue<>(items), new ConcurrentHashMap<>(map).keySet());
    var properties = new Properties();
    properties.putAll(map);
    print("map" + size, map, new HashMap<>(map), new TreeMap<>(map), new ConcurrentHashMap<>(map));
    print("map" + size, properties, new ConcurrentSkipListMap<>(map), Map.copyOf(map));
    print("map" + size, Collections.unmodifiableMap(map), Collections.synchronizedMap(map));
    if (size == 0) {
      print("seq0", Collections.emptyList());
      print("set0", Collections.emptySet());
      print("map0", Collections.emptyMap());
    } else if (size == 1) {
      print("seq1", Collections.singletonList("0"));
      print("set1", Collections.singleton("0"));
      print("map1", Collections.singletonMap("0", 0));
    }
  }

  @SuppressWarnings("deprecation") // Scala 2.12 has no other converters.
  private static void scalaCollections(List<String> items, Map<String, Integer> map)
      throws IOException, ReflectiveOperationException {
    Object[] pairs = items.stream().map(item -> new Tuple2<>(item, map.get(item))).toArray();
    int size = items.size();
    for (String name : "List Vector Queue Seq IndexedSeq".split(" ")) {
      print("seq" + size, scala("immutable." + name, items.toArray()));
    }
    for (String name : "ArrayBuffer ListBuffer Queue Stack ArraySeq Buffer".split(" ")) {
      print("seq" + size, scala("mutable." + name, items.toArray()));
    }
    Object wrapped = scala.Predef.wrapRefArray(items.toArray(new String[0]));
    print("seq" + size, wrapped, wrapped.getClass().getMethod("toSeq").invoke(wrapped));
    print("seq" + size, wrapped.getClass().getMethod("toIndexedSeq").invoke(wrapped));
    if (scala.util.Properties.versionNumberString().startsWith("2.13")) {
      print("seq" + size, scala("immutable.ArraySeq", items.toArray()));
    } else {
      // Scala 2.12 makes a Stream of an iterator. Its size is known once it has been computed.
      var stream = (scala.collection.Seq<?>) scala("immutable.Stream", items.toArray());
      print("seq" + stream.size(), stream);
    }
    String immutables = "immutable. immutable.Hash immutable.List immutable.Tree";
    for (String name : (immutables + " mutable.Hash mutable.LinkedHash mutable.Tree").split(" ")) {
      print("set" + size, scala(name + "Set", items.toArray()));
      print("map" + size, scala(name + "Map", pairs));
    }
    print("map" + size, scala("concurrent.TrieMap", pairs));
    var immutable = (scala.collection.immutable.Map<?, ?>) scala("immutable.Map", pairs);
    print("set" + size, immutable.keySet());
    print("seq" + size, scala.collection.JavaConverters.asScalaBuffer(new ArrayList<>(items)));
    print("map" + size, scala.collection.JavaConverters.mapAsScalaMap(map));
    print("map" + size, scala.collection.JavaConverters.mapAsJavaMap(immutable));
  }

  /** Such a vector starts inside its trie, and has changes that its root does not hold yet. */
  private static Object vectorGrownBothWays(int size) throws ReflectiveOperationException {
    Object vector = scala("immutable.Vector", new Object[0]);
    boolean isOld = scala.util.Properties.versionNumberString().startsWith("2.12");
    var type = scala.collection.immutable.Vector.class;
    var append = type.getMethod(isOld ? "appendBack" : "appended", Object.class);
    var prepend = type.getMethod(isOld ? "appendFront" : "prepended", Object.class);
    for (int step = 0; step < size / 2; step++) {
      vector = append.invoke(vector, String.valueOf(size / 2 + step));
      vector = prepend.invoke(vector, String.valueOf(size / 2 - 1 - step));
    }
    return vector;
  }

  private static Object module(String name) throws ReflectiveOperationException {
    return Class.forName(name + "$").getField("MODULE$").get(null);
  }

  /** Calls a companion's {@code apply}, whose signature differs between Scala versions. */
  private static Object scala(String name, Object[] items) throws ReflectiveOperationException {
    Object companion = module("scala.collection." + name);
    Object wrapped = scala.Predef.wrapRefArray(items);
    Object seq = wrapped.getClass().getMethod("toSeq").invoke(wrapped);
    Object evidence =
        name.contains("Tree") ? scala.math.Ordering.String$.MODULE$ : scala.reflect.ClassTag.AnyRef();
    for (var method : companion.getClass().getMethods()) {
      Class<?>[] types = method.getParameterTypes();
      if (method.getName().equals("apply") && types.length > 0 && types[0].isInstance(seq)) {
        return types.length == 1
            ? method.invoke(companion, seq)
            : method.invoke(companion, seq, evidence);
      }
    }
    throw new NoSuchMethodException(name + ".apply");
  }

  private static void print(String kind, Object... values) throws IOException {
    for (Object value : values) {
      if (value instanceof java.io.Serializable) {
        System.out.println(kind + "\t" + value.getClass().getName() + "\t" + write(value));
      }
    }
  }

  private static String write(Object value) throws IOException {
    var bytes = new ByteArrayOutputStream();
    try (var stream = new ObjectOutputStream(bytes)) {
      stream.writeObject(value);
    }
    return HexFormat.of().formatHex(bytes.toByteArray());
  }

  private static Object read(String hex) throws IOException, ClassNotFoundException {
    byte[] bytes = HexFormat.of().parseHex(hex);
    return new ObjectInputStream(new ByteArrayInputStream(bytes)).readObject();
  }

  private static String describe(Object value) {
    Object content = value instanceof SerializableBuffer buffer ? buffer.value() : value;
    return Arrays.deepToString(new Object[] {content});
  }

  private static String fields(Class<?> type) {
    return Arrays.stream(ObjectStreamClass.lookup(type).getFields())
        .map(field -> field.getName())
        .collect(Collectors.joining(" "));
  }
}
