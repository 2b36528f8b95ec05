import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.Arrays;
import org.apache.spark.network.buffer.FileSegmentManagedBuffer;
import org.apache.spark.network.buffer.ManagedBuffer;
import org.apache.spark.network.buffer.NioManagedBuffer;
import org.apache.spark.network.client.RpcResponseCallback;
import org.apache.spark.network.client.StreamCallbackWithID;
import org.apache.spark.network.client.TransportClient;
import org.apache.spark.network.server.OneForOneStreamManager;
import org.apache.spark.network.server.RpcHandler;
import org.apache.spark.network.server.StreamManager;
import org.apache.spark.network.util.TransportConf;

/**
 * Answers every kind of request from the files of one directory. Its twin in Rust,
 * tests/src/peer.rs, lists the answers.
 */
final class PeerHandler extends RpcHandler {
  private static final String FILES = "/files/";

  private final TransportConf conf;
  private final Path directory;
  private volatile String lastOneWay = "";

  /** The connection that was most recently opened, by either end. */
  volatile TransportClient connection;

  private final OneForOneStreamManager streams =
      new OneForOneStreamManager() {
        @Override
        public ManagedBuffer openStream(String name) {
          return name.startsWith(FILES)
              ? file(name.substring(FILES.length()))
              : super.openStream(name);
        }

        @Override
        public void checkAuthorization(TransportClient client, String name) {
          if (!name.startsWith(FILES)) {
            super.checkAuthorization(client, name);
          }
        }

        @Override
        public void streamBeingSent(String name) {}

        @Override
        public void streamSent(String name) {}
      };

  PeerHandler(TransportConf conf, Path directory) {
    this.conf = conf;
    this.directory = directory;
  }

  @Override
  public void receive(TransportClient client, ByteBuffer message, RpcResponseCallback reply) {
    // Spark frees the message when this returns.
    ByteBuffer body = ByteBuffer.allocate(message.remaining()).put(message).flip();
    String[] words = text(body).split(" ", 2);
    switch (words[0]) {
      case "fail" -> reply.onFailure(new IllegalStateException(words[1]));
      case "last-one-way" -> reply.onSuccess(bytes(lastOneWay));
      case "app-id" -> reply.onSuccess(bytes(client.getClientId() == null ? "" : client.getClientId()));
      case "open" -> reply.onSuccess(bytes(Long.toString(register(client, words[1]))));
      case "call" ->
          new Requests(client)
              .rpc(words[1])
              .whenComplete(
                  (answer, failure) -> {
                    if (failure == null) {
                      reply.onSuccess(bytes(answer));
                    } else {
                      reply.onFailure(failure);
                    }
                  });
      default -> reply.onSuccess(body);
    }
  }

  @Override
  public void receive(TransportClient client, ByteBuffer message) {
    lastOneWay = text(message);
  }

  @Override
  public StreamCallbackWithID receiveStream(
      TransportClient client, ByteBuffer meta, RpcResponseCallback reply) {
    try {
      return new FileSink(directory.resolve(text(meta)));
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  @Override
  public MergedBlockMetaReqHandler getMergedBlockMetaReqHandler() {
    return (client, request, reply) -> {
      if (request.reduceId < 0) {
        reply.onFailure(new IllegalArgumentException("no such partition"));
        return;
      }
      String block = request.appId + " " + request.shuffleId + " " + request.shuffleMergeId;
      reply.onSuccess(request.reduceId, new NioManagedBuffer(bytes(block)));
    };
  }

  @Override
  public StreamManager getStreamManager() {
    return streams;
  }

  @Override
  public void channelActive(TransportClient client) {
    connection = client;
  }

  /** A whole file of the directory, or null, which Spark reports as not found. */
  ManagedBuffer file(String name) {
    File file = directory.resolve(name).toFile();
    return file.isFile() ? new FileSegmentManagedBuffer(conf, file, 0, file.length()) : null;
  }

  private long register(TransportClient client, String names) {
    return streams.registerStream(
        String.valueOf(client.getClientId()),
        Arrays.stream(names.split(" ")).map(this::file).iterator(),
        client.getChannel());
  }

  static String text(ByteBuffer bytes) {
    return UTF_8.decode(bytes.duplicate()).toString();
  }

  static ByteBuffer bytes(String text) {
    return ByteBuffer.wrap(text.getBytes(UTF_8));
  }
}
