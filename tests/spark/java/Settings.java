import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.spark.network.TransportContext;
import org.apache.spark.network.client.TransportClientFactory;
import org.apache.spark.network.crypto.AuthClientBootstrap;
import org.apache.spark.network.crypto.AuthServerBootstrap;
import org.apache.spark.network.sasl.SecretKeyHolder;
import org.apache.spark.network.server.TransportServer;
import org.apache.spark.network.util.MapConfigProvider;
import org.apache.spark.network.util.TransportConf;

/**
 * A program's KEY=VALUE arguments. Those that start with "spark." configure Spark's transport,
 * with its authentication, encryption and TLS, as they would in a cluster.
 */
final class Settings implements SecretKeyHolder {
  static final String HOST = "127.0.0.1";
  private static final String SASL_USER = "sparkSaslUser";

  private final Map<String, String> values = new HashMap<>();

  Settings(String[] arguments) {
    for (String argument : arguments) {
      String[] pair = argument.split("=", 2);
      if (pair.length != 2) {
        throw new IllegalArgumentException("expected KEY=VALUE, got " + argument);
      }
      values.put(pair[0], pair[1]);
    }
  }

  String get(String key) {
    String value = values.get(key);
    if (value == null) {
      throw new IllegalArgumentException("missing argument " + key + "=VALUE");
    }
    return value;
  }

  String get(String key, String fallback) {
    return values.getOrDefault(key, fallback);
  }

  TransportConf transportConf(String module) {
    return new TransportConf(module, new MapConfigProvider(values));
  }

  boolean authenticates() {
    return Boolean.parseBoolean(get("spark.authenticate", "false"));
  }

  String appId() {
    return get("spark.app.id", SASL_USER);
  }

  /** Listens on a free loopback port. */
  TransportServer server(TransportContext context) {
    return context.createServer(
        HOST,
        0,
        authenticates() ? List.of(new AuthServerBootstrap(context.getConf(), this)) : List.of());
  }

  TransportClientFactory clients(TransportContext context) {
    return context.createClientFactory(
        authenticates()
            ? List.of(new AuthClientBootstrap(context.getConf(), appId(), this))
            : List.of());
  }

  @Override
  public String getSaslUser(String appId) {
    return SASL_USER;
  }

  @Override
  public String getSecretKey(String appId) {
    return get("spark.authenticate.secret");
  }
}
