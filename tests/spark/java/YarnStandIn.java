import java.io.File;
import java.io.IOException;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileUtil;
import org.apache.hadoop.ipc.Server;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.api.records.ContainerLaunchContext;
import org.apache.hadoop.yarn.api.records.LocalResourceType;
import org.apache.hadoop.yarn.ipc.YarnRPC;

/** What the stand-ins for the ResourceManager and the NodeManager share. */
final class YarnStandIn {
  private YarnStandIn() {}

  /** Serves a protocol over Hadoop's RPC with the public methods of the same names. */
  static int serve(Class<?> protocol, Object implementation, String host, int port) {
    InvocationHandler byName =
        (proxy, method, args) -> {
          try {
            return implementation
                .getClass()
                .getMethod(method.getName(), method.getParameterTypes())
                .invoke(implementation, args);
          } catch (InvocationTargetException e) {
            throw e.getCause();
          }
        };
    Object proxy =
        Proxy.newProxyInstance(protocol.getClassLoader(), new Class<?>[] {protocol}, byName);
    Configuration conf = new Configuration();
    InetSocketAddress address = new InetSocketAddress(host, port);
    Server server = YarnRPC.create(conf).getServer(protocol, proxy, address, conf, null, 2);
    server.start();
    return server.getPort();
  }

  /** Runs a container in a new directory, which also gets its logs. */
  static void launch(
      ContainerId id, ContainerLaunchContext context, String host, List<Path> localDirs, Path dir)
      throws IOException {
    Files.createDirectories(dir);
    for (var resource : context.getLocalResources().entrySet()) {
      Path source = Path.of(resource.getValue().getResource().getFile());
      Path target = dir.resolve(resource.getKey());
      Files.createDirectories(target.getParent());
      if (resource.getValue().getType() == LocalResourceType.ARCHIVE) {
        FileUtil.unZip(source.toFile(), target.toFile());
      } else {
        Files.createSymbolicLink(target, source);
      }
    }

    Map<String, String> variables = new LinkedHashMap<>();
    variables.put("JAVA_HOME", System.getProperty("java.home"));
    variables.put("CONTAINER_ID", id.toString());
    variables.put("NM_HOST", host);
    variables.put("NM_PORT", "0");
    variables.put("NM_HTTP_PORT", "0");
    variables.put(
        "LOCAL_DIRS", localDirs.stream().map(Path::toString).collect(Collectors.joining(",")));
    variables.putAll(context.getEnvironment());
    StringBuilder script = new StringBuilder();
    variables.forEach((name, value) -> script.append("export " + name + "=\"" + value + "\"\n"));
    script.append("exec " + String.join(" ", context.getCommands()));
    String expanded =
        script
            .toString()
            .replaceAll("\\{\\{(\\w+)}}", "\\${$1}")
            .replace("<CPS>", File.pathSeparator)
            .replace("<LOG_DIR>", dir.toString());
    Files.writeString(dir.resolve("launch.sh"), expanded);

    ProcessBuilder shell = new ProcessBuilder("bash", "launch.sh").directory(dir.toFile());
    // The application's secret is among these.
    Path tokens = Files.write(dir.resolve("tokens"), bytes(context.getTokens()));
    shell.environment().put("HADOOP_TOKEN_FILE_LOCATION", tokens.toString());
    shell.redirectErrorStream(true).redirectOutput(dir.resolve("launch.log").toFile()).start();
  }

  private static byte[] bytes(ByteBuffer buffer) {
    byte[] bytes = new byte[buffer.remaining()];
    buffer.duplicate().get(bytes);
    return bytes;
  }
}
