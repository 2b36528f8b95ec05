import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.util.ApplicationClassLoader;
import org.apache.hadoop.util.ReflectionUtils;
import org.apache.hadoop.yarn.api.ContainerManagementProtocol;
import org.apache.hadoop.yarn.api.protocolrecords.StartContainerRequest;
import org.apache.hadoop.yarn.api.protocolrecords.StartContainersRequest;
import org.apache.hadoop.yarn.api.protocolrecords.StartContainersResponse;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.api.records.ContainerLaunchContext;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.api.ApplicationInitializationContext;
import org.apache.hadoop.yarn.server.api.ApplicationTerminationContext;
import org.apache.hadoop.yarn.server.api.AuxiliaryService;

/**
 * A stand-in for a NodeManager, with the auxiliary services that its yarn-site.xml names.
 *
 * <p>It prints "port N", and runs until standard input ends. Besides starting containers for Spark,
 * it obeys the lines "start APP DATA" and "stop APP", and answers each with "done". Containers
 * outlive it, as they do a NodeManager that has recovery on.
 */
public final class YarnNodeManager {
  private static final String USER = "spark";

  private final Configuration conf;
  private final Map<String, AuxiliaryService> services = new HashMap<>();

  private YarnNodeManager(Configuration conf) throws Exception {
    this.conf = conf;
    for (String name : conf.getTrimmedStrings(YarnConfiguration.NM_AUX_SERVICES)) {
      services.put(name, startService(name));
    }
  }

  private AuxiliaryService startService(String name) throws Exception {
    String prefix = YarnConfiguration.NM_AUX_SERVICES + "." + name;
    ClassLoader loader =
        new ApplicationClassLoader(
            conf.getTrimmed(prefix + ".classpath"), getClass().getClassLoader(), List.of());
    Class<?> type = Class.forName(conf.getTrimmed(prefix + ".class"), true, loader);
    var service = ReflectionUtils.newInstance(type.asSubclass(AuxiliaryService.class), conf);
    if (conf.getBoolean(YarnConfiguration.NM_RECOVERY_ENABLED, false)) {
      Path dir = Path.of(conf.get(YarnConfiguration.NM_RECOVERY_DIR), "nm-aux-services", name);
      service.setRecoveryPath(new org.apache.hadoop.fs.Path(Files.createDirectories(dir).toUri()));
    }
    Thread.currentThread().setContextClassLoader(loader);
    service.init(conf);
    service.start();
    return service;
  }

  /** Takes the path of a yarn-site.xml. */
  public static void main(String[] args) throws Exception {
    Configuration conf = new YarnConfiguration();
    conf.addResource(new org.apache.hadoop.fs.Path(args[0]));
    YarnNodeManager node = new YarnNodeManager(conf);
    String[] address = conf.get(YarnConfiguration.NM_ADDRESS).split(":");
    int port = Integer.parseInt(address[1]);
    port = YarnStandIn.serve(ContainerManagementProtocol.class, node, address[0], port);
    System.out.println("port " + port);

    BufferedReader input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      String[] words = line.split(" ", 3);
      ApplicationId app = ApplicationId.fromString(words[1]);
      if (words[0].equals("start")) {
        node.startApplication(app, Map.of("spark_shuffle", UTF_8.encode(words[2])));
      } else {
        node.stopApplication(app);
      }
      System.out.println("done");
    }
    node.services.values().forEach(AuxiliaryService::stop);
    System.exit(0);
  }

  /** As in ContainerManagementProtocol. */
  public StartContainersResponse startContainers(StartContainersRequest requests)
      throws IOException {
    // A NodeManager refuses the containers of a service that has no meta data.
    Map<String, ByteBuffer> metaData = new HashMap<>();
    services.forEach((name, service) -> metaData.put(name, requireNonNull(service.getMetaData())));
    List<ContainerId> started = new ArrayList<>();
    for (StartContainerRequest request : requests.getStartContainerRequests()) {
      ByteBuffer token = request.getContainerToken().getIdentifier();
      ContainerId id = ContainerId.fromString(UTF_8.decode(token).toString());
      ApplicationId app = id.getApplicationAttemptId().getApplicationId();
      ContainerLaunchContext context = request.getContainerLaunchContext();
      startApplication(app, context.getServiceData());
      List<Path> dirs = new ArrayList<>();
      for (String dir : conf.getTrimmedStrings(YarnConfiguration.NM_LOCAL_DIRS)) {
        String local = new org.apache.hadoop.fs.Path(dir).toUri().getPath();
        dirs.add(Files.createDirectories(Path.of(local, "usercache", USER, "appcache", "" + app)));
      }
      Path logs = Path.of(conf.get(YarnConfiguration.NM_LOG_DIRS), id.toString());
      YarnStandIn.launch(id, context, conf.get("yarn.nodemanager.hostname"), dirs, logs);
      started.add(id);
    }
    return StartContainersResponse.newInstance(metaData, started, new HashMap<>());
  }

  /** Synchronized, since a NodeManager has one event thread. */
  private synchronized void startApplication(ApplicationId app, Map<String, ByteBuffer> data) {
    for (String name : services.keySet()) {
      if (data.containsKey(name)) {
        var context = new ApplicationInitializationContext(USER, app, data.get(name));
        services.get(name).initializeApplication(context);
      }
    }
  }

  private synchronized void stopApplication(ApplicationId app) {
    services.values().forEach(each -> each.stopApplication(new ApplicationTerminationContext(app)));
  }
}
