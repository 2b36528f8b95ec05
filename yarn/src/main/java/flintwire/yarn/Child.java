package flintwire.yarn;

import static java.nio.charset.StandardCharsets.UTF_8;

import flintwire.yarn.Commands.Command;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.io.OutputStreamWriter;
import java.io.Writer;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * One run of {@code flintwire shuffle-service --supervised}. The child exits when its standard
 * input ends, which the kernel sees to even if the NodeManager is killed.
 */
final class Child {
  private static final Logger LOG = LoggerFactory.getLogger(Child.class);

  /** The child gives transfers five seconds to finish. */
  private static final long STOP_TIMEOUT_SECONDS = 7;

  /** The child reports every five seconds, whatever its disks do. */
  private static final int MAX_SILENT_SECONDS = 20;
  /** Before its first report, it may wait for each of several disks. */
  private static final int MAX_STARTING_SECONDS = 120;

  private final Process process;
  private final Metrics metrics;
  private final BlockingQueue<String> answers = new LinkedBlockingQueue<>();
  /** Counted down a second at a time, so that a pause of this JVM is not blamed on the child. */
  private final AtomicInteger secondsLeft = new AtomicInteger(MAX_STARTING_SECONDS);
  /** The line in which the child said why it failed. */
  private volatile String complaint = "";

  Child(List<String> commandLine, Metrics metrics) throws IOException {
    this.metrics = metrics;
    process = new ProcessBuilder(commandLine).start();
  }

  static Thread daemon(String job, Runnable body) {
    Thread thread = new Thread(body, "flintwire-" + job);
    thread.setDaemon(true);
    return thread;
  }

  /**
   * Passes on commands until the child exits or hangs, and returns which it did. An interrupt ends
   * it. {@code onListening} is told whether the child has saved what the greeting gave it.
   */
  String run(String greeting, Commands commands, Consumer<Boolean> onListening)
      throws InterruptedException {
    Thread relay = daemon("commands", () -> relayCommands(greeting, commands, onListening));
    Thread log = daemon("log", this::relayLog);
    Thread output = daemon("output", this::readOutput);
    try {
      relay.start();
      log.start();
      output.start();
      while (!process.waitFor(1, TimeUnit.SECONDS)) {
        if (secondsLeft.decrementAndGet() <= 0) {
          process.destroyForcibly();
          return "it hung, and was killed";
        }
      }
      log.join(TimeUnit.SECONDS.toMillis(1));
      return ("it exited with status " + process.exitValue() + ". " + complaint).trim();
    } finally {
      // This makes the relay close the child's input.
      relay.interrupt();
      if (!process.waitFor(STOP_TIMEOUT_SECONDS, TimeUnit.SECONDS)) {
        LOG.warn("The shuffle service has not stopped in time, and is being killed");
        process.destroyForcibly().waitFor(1, TimeUnit.SECONDS);
      }
      output.join(TimeUnit.SECONDS.toMillis(1));
      relay.join(TimeUnit.SECONDS.toMillis(STOP_TIMEOUT_SECONDS));
    }
  }

  private void relayCommands(String greeting, Commands commands, Consumer<Boolean> onListening) {
    try (Writer input = new OutputStreamWriter(process.getOutputStream(), UTF_8)) {
      send(input, greeting);
      onListening.accept(answers.take().equals("ok"));
      while (!Thread.interrupted()) {
        Command command = commands.oldest();
        send(input, command.line);
        String answer = answers.take();
        if (!answer.equals("ok")) {
          LOG.error("The shuffle service answered for {}: {}", command.appId, answer);
        }
        commands.answered(command);
      }
    } catch (IOException | InterruptedException e) {
      LOG.debug("The child has exited or is to stop", e);
    }
  }

  private void relayLog() {
    try (BufferedReader log = lines(process.getErrorStream())) {
      for (String line = log.readLine(); line != null; line = log.readLine()) {
        String[] timeLevelText = line.split(" +", 3);
        String level = timeLevelText.length == 3 ? timeLevelText[1] : "";
        if (level.equals("INFO")) {
          LOG.info("{}", timeLevelText[2]);
        } else if (level.equals("WARN")) {
          LOG.warn("{}", timeLevelText[2]);
        } else if (level.equals("ERROR")) {
          LOG.error("{}", timeLevelText[2]);
        } else {
          complaint = line;
          LOG.error("{}", line);
        }
      }
    } catch (IOException e) {
      LOG.debug("The child's log has closed", e);
    }
  }

  private static BufferedReader lines(InputStream stream) {
    return new BufferedReader(new InputStreamReader(stream, UTF_8));
  }

  private static void send(Writer input, String line) throws IOException {
    input.write(line + "\n");
    input.flush();
  }

  private void readOutput() {
    try (BufferedReader output = lines(process.getInputStream())) {
      for (String line = output.readLine(); line != null; line = output.readLine()) {
        if (line.startsWith("metrics ")) {
          secondsLeft.set(MAX_SILENT_SECONDS);
          metrics.update(line.substring("metrics ".length()));
        } else if (line.equals("ok") || line.startsWith("error: ")) {
          answers.add(line);
        } else {
          // The child announces its addresses.
          LOG.info("{}", line);
        }
      }
    } catch (IOException | IndexOutOfBoundsException | NumberFormatException e) {
      LOG.debug("The child's output has closed, perhaps in the middle of a line", e);
    }
  }
}
