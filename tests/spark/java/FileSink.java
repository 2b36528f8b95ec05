import static java.nio.file.StandardOpenOption.CREATE;
import static java.nio.file.StandardOpenOption.TRUNCATE_EXISTING;
import static java.nio.file.StandardOpenOption.WRITE;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Path;
import java.util.concurrent.CompletableFuture;
import org.apache.spark.network.client.StreamCallbackWithID;
import org.apache.spark.network.util.JavaUtils;

/** Writes a download or an upload to a file, and gives its length as the result. */
final class FileSink implements StreamCallbackWithID {
  final CompletableFuture<String> result = new CompletableFuture<>();
  private final Path path;
  private final FileChannel file;
  private long length;

  FileSink(Path path) throws IOException {
    this.path = path;
    this.file = FileChannel.open(path, CREATE, WRITE, TRUNCATE_EXISTING);
  }

  @Override
  public String getID() {
    return path.toString();
  }

  @Override
  public void onData(String stream, ByteBuffer data) throws IOException {
    while (data.hasRemaining()) {
      length += file.write(data);
    }
  }

  @Override
  public void onComplete(String stream) throws IOException {
    file.close();
    result.complete(Long.toString(length));
  }

  @Override
  public void onFailure(String stream, Throwable cause) throws IOException {
    file.close();
    result.completeExceptionally(cause);
  }

  @Override
  public ByteBuffer getCompletionResponse() {
    return JavaUtils.stringToBytes(Long.toString(length));
  }
}
