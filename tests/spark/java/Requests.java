import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.concurrent.CompletableFuture;
import org.apache.spark.network.buffer.ManagedBuffer;
import org.apache.spark.network.buffer.NioManagedBuffer;
import org.apache.spark.network.client.ChunkReceivedCallback;
import org.apache.spark.network.client.MergedBlockMetaResponseCallback;
import org.apache.spark.network.client.RpcResponseCallback;
import org.apache.spark.network.client.TransportClient;

/** Spark's requests, with futures of text in place of callbacks. */
record Requests(TransportClient client) {
  CompletableFuture<String> rpc(String body) {
    Reply reply = new Reply();
    client.sendRpc(PeerHandler.bytes(body), reply);
    return reply.text;
  }

  CompletableFuture<String> upload(String meta, ManagedBuffer data) {
    Reply reply = new Reply();
    client.uploadStream(new NioManagedBuffer(PeerHandler.bytes(meta)), data, reply);
    return reply.text;
  }

  CompletableFuture<String> mergedBlockMeta(String appId, int shuffle, int merge, int reduce) {
    Reply reply = new Reply();
    client.sendMergedBlockMetaReq(appId, shuffle, merge, reduce, reply);
    return reply.text;
  }

  CompletableFuture<String> download(String name, FileSink sink) {
    client.stream(name, sink);
    return sink.result;
  }

  CompletableFuture<String> chunk(long stream, int index, FileSink sink) {
    client.fetchChunk(
        stream,
        index,
        new ChunkReceivedCallback() {
          @Override
          public void onSuccess(int chunk, ManagedBuffer body) {
            try {
              sink.onData(sink.getID(), body.nioByteBuffer());
              sink.onComplete(sink.getID());
            } catch (IOException e) {
              onFailure(chunk, e);
            }
          }

          @Override
          public void onFailure(int chunk, Throwable cause) {
            sink.result.completeExceptionally(cause);
          }
        });
    return sink.result;
  }

  private static final class Reply implements RpcResponseCallback, MergedBlockMetaResponseCallback {
    final CompletableFuture<String> text = new CompletableFuture<>();

    @Override
    public void onSuccess(ByteBuffer body) {
      text.complete(PeerHandler.text(body));
    }

    @Override
    public void onSuccess(int chunks, ManagedBuffer body) {
      try {
        text.complete(chunks + " " + PeerHandler.text(body.nioByteBuffer()));
      } catch (IOException e) {
        onFailure(e);
      }
    }

    @Override
    public void onFailure(Throwable cause) {
      text.completeExceptionally(cause);
    }
  }
}
