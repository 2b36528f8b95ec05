import static java.lang.Integer.parseInt;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import org.apache.spark.network.TransportContext;

/**
 * Spark's own transport, as client and as server, under a test's remote control.
 *
 * <p>Each line of input is a command, answered by one line: "ok RESULT" or "failed CAUSE".
 * Requests go down the newest connection, whichever end opened it. Files are named relative to the
 * directory.
 *
 * <pre>
 * configure dir=DIR [spark.KEY=VALUE...]   starts afresh, as from the arguments; tabs part the pairs
 * listen                                   the port
 * connect PORT
 * rpc TEXT                                 the reply
 * echoes COUNT                             pipelines that many RPCs and checks each echo
 * send TEXT                                a one-way message
 * chunk STREAM INDEX FILE                  the length
 * download NAME FILE                       the length
 * upload META FILE                         the reply
 * meta APP SHUFFLE MERGE REDUCE            the number of chunks, then the body
 * close
 * </pre>
 */
public final class TransportPeer {
  private Settings settings;
  private Path directory;
  private PeerHandler handler;
  private TransportContext context;

  private TransportPeer(String[] arguments) {
    configure(arguments);
  }

  public static void main(String[] arguments) throws IOException {
    TransportPeer peer = new TransportPeer(arguments);
    BufferedReader commands = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line; (line = commands.readLine()) != null; ) {
      try {
        System.out.println("ok " + peer.run(line));
      } catch (Exception e) {
        e.printStackTrace();
        Throwable cause = e instanceof ExecutionException ? e.getCause() : e;
        System.out.println("failed " + cause.toString().lines().findFirst().orElseThrow());
      }
    }
    System.exit(0);
  }

  private String run(String line) throws IOException, InterruptedException, ExecutionException {
    String[] command = line.split(" ", 2);
    String text = command.length > 1 ? command[1] : "";
    String[] words = text.split(" ");
    Requests requests = new Requests(handler.connection);
    switch (command[0]) {
      case "configure" -> configure(text.split("\t"));
      case "connect" ->
          handler.connection =
              settings.clients(context).createUnmanagedClient(Settings.HOST, parseInt(text));
      case "send" -> handler.connection.send(PeerHandler.bytes(text));
      case "echoes" -> echoes(requests, parseInt(text));
      case "close" -> handler.connection.close();
      case "listen" -> {
        return Integer.toString(settings.server(context).getPort());
      }
      default -> {
        return request(requests, command[0], text, words).get();
      }
    }
    return "";
  }

  private CompletableFuture<String> request(
      Requests requests, String kind, String text, String[] words) throws IOException {
    return switch (kind) {
      case "rpc" -> requests.rpc(text);
      case "chunk" -> requests.chunk(Long.parseLong(words[0]), parseInt(words[1]), sink(words[2]));
      case "download" -> requests.download(words[0], sink(words[1]));
      case "upload" -> requests.upload(words[0], handler.file(words[1]));
      case "meta" ->
          requests.mergedBlockMeta(
              words[0], parseInt(words[1]), parseInt(words[2]), parseInt(words[3]));
      default -> throw new IllegalArgumentException("unknown command " + kind);
    };
  }

  private void configure(String[] arguments) {
    settings = new Settings(arguments);
    directory = Path.of(settings.get("dir"));
    handler = new PeerHandler(settings.transportConf("rpc"), directory);
    context = new TransportContext(settings.transportConf("rpc"), handler);
  }

  private static void echoes(Requests requests, int count)
      throws InterruptedException, ExecutionException {
    List<CompletableFuture<String>> replies = new ArrayList<>();
    for (int i = 0; i < count; i++) {
      replies.add(requests.rpc("echo " + i));
    }
    for (int i = 0; i < count; i++) {
      String reply = replies.get(i).get();
      if (!reply.equals("echo " + i)) {
        throw new IllegalStateException("RPC " + i + " was answered with " + reply);
      }
    }
  }

  private FileSink sink(String name) throws IOException {
    return new FileSink(directory.resolve(name));
  }
}
