import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.yarn.api.ApplicationClientProtocol;
import org.apache.hadoop.yarn.api.ApplicationMasterProtocol;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateRequest;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateResponse;
import org.apache.hadoop.yarn.api.protocolrecords.FinishApplicationMasterRequest;
import org.apache.hadoop.yarn.api.protocolrecords.FinishApplicationMasterResponse;
import org.apache.hadoop.yarn.api.protocolrecords.GetApplicationReportRequest;
import org.apache.hadoop.yarn.api.protocolrecords.GetApplicationReportResponse;
import org.apache.hadoop.yarn.api.protocolrecords.GetNewApplicationRequest;
import org.apache.hadoop.yarn.api.protocolrecords.GetNewApplicationResponse;
import org.apache.hadoop.yarn.api.protocolrecords.RegisterApplicationMasterRequest;
import org.apache.hadoop.yarn.api.protocolrecords.RegisterApplicationMasterResponse;
import org.apache.hadoop.yarn.api.protocolrecords.SubmitApplicationRequest;
import org.apache.hadoop.yarn.api.protocolrecords.SubmitApplicationResponse;
import org.apache.hadoop.yarn.api.records.ApplicationAttemptId;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.ApplicationReport;
import org.apache.hadoop.yarn.api.records.ApplicationSubmissionContext;
import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.api.records.ContainerLaunchContext;
import org.apache.hadoop.yarn.api.records.FinalApplicationStatus;
import org.apache.hadoop.yarn.api.records.NMToken;
import org.apache.hadoop.yarn.api.records.NodeId;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.ResourceRequest;
import org.apache.hadoop.yarn.api.records.Token;
import org.apache.hadoop.yarn.api.records.YarnApplicationState;
import org.apache.hadoop.yarn.util.Records;

/**
 * A stand-in for a ResourceManager. It grants every request, from each node in turn, and never
 * takes a container back. It prints "port N", and runs until standard input ends.
 */
public final class YarnResourceManager {
  private static final Resource LARGEST = Resource.newInstance(8192, 8);

  private final Path logs;
  private final List<NodeId> nodes;
  private final long startTime = System.currentTimeMillis();
  private final Map<ApplicationId, Scheduler> applications = new HashMap<>();
  private int lastId;

  private YarnResourceManager(Path logs, List<NodeId> nodes) {
    this.logs = logs;
    this.nodes = nodes;
  }

  /** Takes a directory for ApplicationMasters, and each NodeManager's HOST:PORT. */
  public static void main(String[] args) throws IOException {
    List<NodeId> nodes = Arrays.stream(args).skip(1).map(NodeId::fromString).toList();
    var manager = new YarnResourceManager(Path.of(args[0]), nodes);
    int port = YarnStandIn.serve(ApplicationClientProtocol.class, manager, "127.0.0.1", 0);
    System.out.println("port " + port);
    System.in.transferTo(OutputStream.nullOutputStream());
    System.exit(0);
  }

  /** As in ApplicationClientProtocol. */
  public synchronized GetNewApplicationResponse getNewApplication(GetNewApplicationRequest any) {
    ApplicationId id = ApplicationId.newInstance(startTime, ++lastId);
    return GetNewApplicationResponse.newInstance(id, LARGEST, LARGEST);
  }

  /** As in ApplicationClientProtocol. */
  public synchronized SubmitApplicationResponse submitApplication(SubmitApplicationRequest request)
      throws IOException {
    ApplicationSubmissionContext submission = request.getApplicationSubmissionContext();
    Scheduler scheduler = new Scheduler(submission.getApplicationId());
    applications.put(submission.getApplicationId(), scheduler);

    // A real scheduler tells ApplicationMasters apart by token. Here each has a port of its own.
    int port = YarnStandIn.serve(ApplicationMasterProtocol.class, scheduler, "127.0.0.1", 0);
    ContainerLaunchContext context = submission.getAMContainerSpec();
    List<String> command = new ArrayList<>(context.getCommands());
    command.add(1, "-Dscheduler.port=" + port);
    context.setCommands(command);
    ContainerId id = scheduler.nextContainerId();
    Path dir = logs.resolve(id.toString());
    YarnStandIn.launch(id, context, "127.0.0.1", List.of(dir), dir);
    return SubmitApplicationResponse.newInstance();
  }

  /** As in ApplicationClientProtocol. */
  public synchronized GetApplicationReportResponse getApplicationReport(
      GetApplicationReportRequest request) {
    ApplicationReport report = Records.newRecord(ApplicationReport.class);
    report.setApplicationId(request.getApplicationId());
    report.setYarnApplicationState(applications.get(request.getApplicationId()).state);
    report.setFinalApplicationStatus(FinalApplicationStatus.UNDEFINED);
    return GetApplicationReportResponse.newInstance(report);
  }

  /** Serves one ApplicationMaster. */
  public final class Scheduler {
    private final ApplicationAttemptId attempt;
    private volatile YarnApplicationState state = YarnApplicationState.ACCEPTED;
    private int containers;

    private Scheduler(ApplicationId id) {
      attempt = ApplicationAttemptId.newInstance(id, 1);
    }

    /** As in ApplicationMasterProtocol. */
    public RegisterApplicationMasterResponse registerApplicationMaster(
        RegisterApplicationMasterRequest any) {
      state = YarnApplicationState.RUNNING;
      return RegisterApplicationMasterResponse.newInstance(
          LARGEST, LARGEST, Map.of(), ByteBuffer.allocate(0), List.of(), "default", List.of());
    }

    /** As in ApplicationMasterProtocol. */
    public synchronized AllocateResponse allocate(AllocateRequest request) {
      List<Container> granted = new ArrayList<>();
      List<NMToken> tokens = new ArrayList<>();
      for (ResourceRequest ask : request.getAskList()) {
        // Requests for a host or a rack repeat those for anywhere.
        boolean isForAnywhere = ResourceRequest.isAnyLocation(ask.getResourceName());
        for (int i = 0; isForAnywhere && i < ask.getNumContainers(); i++) {
          NodeId node = nodes.get((containers - 1) % nodes.size());
          ContainerId id = nextContainerId();
          // The NodeManager reads the container's id from it, and checks nothing.
          Token token = Token.newInstance(id.toString().getBytes(UTF_8), "", new byte[0], "");
          String http = node.getHost() + ":0";
          granted.add(
              Container.newInstance(id, node, http, ask.getCapability(), ask.getPriority(), token));
          tokens.add(NMToken.newInstance(node, token));
        }
      }
      AllocateResponse response = Records.newRecord(AllocateResponse.class);
      response.setResponseId(request.getResponseId() + 1);
      response.setAllocatedContainers(granted);
      response.setNMTokens(tokens);
      response.setNumClusterNodes(nodes.size());
      response.setAvailableResources(LARGEST);
      return response;
    }

    /** As in ApplicationMasterProtocol. */
    public FinishApplicationMasterResponse finishApplicationMaster(
        FinishApplicationMasterRequest any) {
      state = YarnApplicationState.FINISHED;
      return FinishApplicationMasterResponse.newInstance(true);
    }

    private synchronized ContainerId nextContainerId() {
      return ContainerId.newContainerId(attempt, ++containers);
    }
  }
}
