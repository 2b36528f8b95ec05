import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.platform.engine.discovery.DiscoverySelectors.selectClass;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.lang.reflect.Field;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.apache.spark.network.TransportContext;
import org.apache.spark.network.crypto.AuthServerBootstrap;
import org.apache.spark.network.sasl.SaslServerBootstrap;
import org.apache.spark.network.sasl.SecretKeyHolder;
import org.apache.spark.network.server.RpcHandler;
import org.apache.spark.network.server.TransportServer;
import org.apache.spark.network.shuffle.ExternalBlockHandler;
import org.apache.spark.network.util.ConfigProvider;
import org.apache.spark.network.util.MapConfigProvider;
import org.apache.spark.network.util.TransportConf;
import org.junit.platform.engine.FilterResult;
import org.junit.platform.engine.TestDescriptor;
import org.junit.platform.engine.TestExecutionResult;
import org.junit.platform.engine.TestSource;
import org.junit.platform.engine.support.descriptor.MethodSource;
import org.junit.platform.launcher.PostDiscoveryFilter;
import org.junit.platform.launcher.TestExecutionListener;
import org.junit.platform.launcher.TestIdentifier;
import org.junit.platform.launcher.core.LauncherDiscoveryRequestBuilder;
import org.junit.platform.launcher.core.LauncherFactory;
import org.mockito.MockedConstruction;
import org.mockito.Mockito;

/**
 * Runs Spark's suites unchanged. Every TransportServer that they make is a mock that listens
 * nowhere, and whose port is that of a flintwire server with the same settings.
 *
 * <p>Each argument is a suite, named below org.apache.spark.network, or "-SUITE.TEST" for a test to
 * leave out. Tabs part the fields of each line of output:
 *
 * <pre>
 * serve KEY=VALUE...    asks for a server for this test; the next line of input is its port
 * outcome TEST RESULT   "passes", "is left out", "uses no server" or "fails: CAUSE"
 * end                   all the suites have run
 * </pre>
 *
 * <p>The keys are Spark's, "secret.APP" for each application, and "relay": the port at which the
 * suite's own handler answers, without security. With no "relay", it asks for a shuffle service.
 */
public final class SuiteRunner implements TestExecutionListener {
  private static final String PACKAGE = "org.apache.spark.network.";
  /** The applications that the suites name. A SecretKeyHolder cannot list its own. */
  private static final List<String> APPS =
      List.of("app-1", "app-2", "my-app-id", "testAppId", "unknown-app");

  private final BufferedReader ports = new BufferedReader(new InputStreamReader(System.in, UTF_8));
  /** The port of the current test's server, or 0 until the test has asked for it. */
  private int port;

  public static void main(String[] arguments) {
    SuiteRunner runner = new SuiteRunner();
    List<String> named = Arrays.asList(arguments);
    PostDiscoveryFilter filter = test -> FilterResult.includedIf(!isLeftOut(test, named));
    LauncherDiscoveryRequestBuilder request = LauncherDiscoveryRequestBuilder.request();
    named.stream()
        .filter(argument -> !argument.startsWith("-"))
        .forEach(suite -> request.selectors(selectClass(PACKAGE + suite)));
    Mockito.mockConstruction(TransportServer.class, runner::redirect);
    LauncherFactory.create().execute(request.filters(filter).build(), runner);
    System.out.println("end");
    System.exit(0);
  }

  @Override
  public void executionStarted(TestIdentifier test) {
    port = 0;
  }

  @Override
  public void executionFinished(TestIdentifier test, TestExecutionResult result) {
    String name = test.getSource().map(SuiteRunner::name).orElse(test.getDisplayName());
    if (result.getThrowable().isPresent()) {
      Throwable cause = result.getThrowable().get();
      cause.printStackTrace();
      report(name, "fails: " + cause.toString().replaceAll("\\s+", " "));
    } else if (test.isTest()) {
      report(name, port == 0 ? "uses no server" : "passes");
    }
  }

  private void redirect(TransportServer server, MockedConstruction.Context construction) {
    Mockito.when(server.getPort()).thenAnswer(call -> serve(construction.arguments()));
  }

  /** Takes the arguments of TransportServer's constructor. */
  private int serve(List<?> arguments) throws IOException, ReflectiveOperationException {
    if (port != 0) {
      return port;
    }
    TransportConf conf = ((TransportContext) arguments.get(0)).getConf();
    Map<String, String> keys = new TreeMap<>();
    field(conf, "conf", ConfigProvider.class)
        .getAll()
        .forEach(entry -> keys.put(entry.getKey(), entry.getValue()));
    for (Object bootstrap : (List<?>) arguments.get(4)) {
      if (bootstrap instanceof SaslServerBootstrap) {
        keys.put("spark.network.crypto.enabled", "false");
      }
      if (bootstrap instanceof SaslServerBootstrap || bootstrap instanceof AuthServerBootstrap) {
        keys.put("spark.authenticate", "true");
        // This is Spark's default, and not flintwire's.
        keys.putIfAbsent("spark.network.crypto.saslFallback", "true");
        addSecrets(field(bootstrap, "secretKeyHolder", SecretKeyHolder.class), keys);
      }
    }
    RpcHandler handler = (RpcHandler) arguments.get(3);
    if (!(handler instanceof ExternalBlockHandler)) {
      keys.put("relay", Integer.toString(listen(handler)));
    }

    StringBuilder line = new StringBuilder("serve");
    keys.forEach((key, value) -> line.append('\t').append(key).append('=').append(value));
    System.out.println(line);
    port = Integer.parseInt(ports.readLine());
    return port;
  }

  /** Starts a real server. Mockito replaces only those that the suites' thread makes. */
  private static int listen(RpcHandler handler) {
    TransportConf plain = new TransportConf("shuffle", MapConfigProvider.EMPTY);
    Supplier<TransportServer> start =
        () -> new TransportContext(plain, handler).createServer("127.0.0.1", 0, List.of());
    return CompletableFuture.supplyAsync(start, task -> new Thread(task).start()).join().getPort();
  }

  private static void addSecrets(SecretKeyHolder holder, Map<String, String> keys) {
    for (String app : APPS) {
      try {
        keys.compute("secret." + app, (key, none) -> holder.getSecretKey(app));
      } catch (IllegalArgumentException unknown) {
        System.err.println("the suite has no secret for " + app);
      }
    }
  }

  private static <T> T field(Object owner, String name, Class<T> type)
      throws ReflectiveOperationException {
    Field field = owner.getClass().getDeclaredField(name);
    field.setAccessible(true);
    return type.cast(field.get(owner));
  }

  private static boolean isLeftOut(TestDescriptor test, List<String> arguments) {
    String name = test.getSource().map(SuiteRunner::name).orElse("");
    boolean isLeftOut = arguments.contains("-" + name);
    if (isLeftOut) {
      report(name, "is left out");
    }
    return isLeftOut;
  }

  private static String name(TestSource source) {
    return source instanceof MethodSource method
        ? method.getClassName().substring(PACKAGE.length()) + "." + method.getMethodName()
        : source.toString();
  }

  private static void report(String test, String result) {
    System.out.println("outcome\t" + test + "\t" + result);
  }
}
