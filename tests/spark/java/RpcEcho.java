import java.io.IOException;
import java.io.Serializable;
import java.util.Arrays;
import java.util.function.Consumer;
import org.apache.spark.rpc.RpcCallContext;
import org.apache.spark.rpc.RpcEndpointRef;
import org.apache.spark.rpc.RpcEnv;
import org.apache.spark.rpc.ThreadSafeRpcEndpoint;
import scala.Function1;
import scala.Option;
import scala.PartialFunction;
import scala.runtime.AbstractPartialFunction;
import scala.runtime.BoxedUnit;

/** Answers with what it is asked, but for the few messages in {@link #answer}. It prints sends. */
final class RpcEcho implements ThreadSafeRpcEndpoint {
  /** A class whose serialVersionUID only this JVM knows. */
  @SuppressWarnings("serial")
  static final class Job implements Serializable {
    int id;
    String user;
    Option<?> limit;

    @Override
    public String toString() {
      return "Job(" + id + ", " + user + ", " + limit + ")";
    }
  }

  private final RpcEnv env;

  RpcEcho(RpcEnv env) {
    this.env = env;
  }

  @Override
  public RpcEnv rpcEnv() {
    return env;
  }

  @Override
  public PartialFunction<Object, BoxedUnit> receive() {
    return total(message -> RpcPeer.OUT.println("received " + describe(message)));
  }

  @Override
  public PartialFunction<Object, BoxedUnit> receiveAndReply(RpcCallContext context) {
    return total(message -> answer(message, context));
  }

  private void answer(Object message, RpcCallContext context) {
    if (message instanceof RpcEndpointRef caller) {
      new Thread(() -> context.reply("called back: " + caller.askSync("hello", RpcPeer.ANY)))
          .start();
    } else if ("fail".equals(message)) {
      throw new IllegalStateException("outer", new IOException("inner"));
    } else if ("self".equals(message)) {
      context.reply(self());
    } else if (!"never".equals(message)) {
      context.reply(message);
    }
  }

  private static String describe(Object message) {
    if (message == null) {
      return "null";
    }
    String text = Arrays.deepToString(new Object[] {message});
    return message.getClass().getSimpleName() + " " + text.substring(1, text.length() - 1);
  }

  private static PartialFunction<Object, BoxedUnit> total(Consumer<Object> action) {
    return new AbstractPartialFunction<>() {
      @Override
      public boolean isDefinedAt(Object message) {
        return true;
      }

      @Override
      public <A, B> B applyOrElse(A message, Function1<A, B> otherwise) {
        action.accept(message);
        return null;
      }
    };
  }
}
