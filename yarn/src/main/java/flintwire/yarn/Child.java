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
import java.util.concurrent.Callable;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;
import org.apache.hadoop.io.IOUtils;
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

  private static final int TICKS_PER_SECOND = 10;
  /** The child reports every five seconds, whatever its disks do. */
  private static final int MAX_SILENT_TICKS = 20 * TICKS_PER_SECOND;
  /** Before its first report, it may wait for each of several disks. */
  private static final int MAX_STARTING_TICKS = 120 * TICKS_PER_SECOND;

  private final Process process;
  private final Writer input;
  private final BlockingQueue<String> answers = new LinkedBlockingQueue<>();
  /** Held from each line to its answer, and during an upgrade. */
  private final Lock conversation = new ReentrantLock(true);
  /** Counted down a tick at a time, so that a pause of this JVM is not blamed on the child. */
  private final AtomicInteger ticksLeft = new AtomicInteger(MAX_STARTING_TICKS);

  private final AtomicBoolean wantsUpgrade = new AtomicBoolean();
  private final Thread relay;
  private final Thread log = daemon("log", this::relayLog);
  private final Thread output = daemon("output", this::readOutput);

  private volatile boolean isListening;
  private volatile boolean isReplaced;
  /** The line in which the child said why it failed. */
  private volatile String complaint = "";

  /** Null while another child's reports count. */
  private Metrics metrics;

  private String latestReport;

  /** {@code onListening} is told whether the child has saved what the greeting gave it. */
  Child(List<String> commandLine, String greeting, Commands commands, Consumer<Boolean> onListening)
      throws IOException {
    process = new ProcessBuilder(commandLine).start();
    input = new OutputStreamWriter(process.getOutputStream(), UTF_8);
    relay = daemon("commands", () -> relayCommands(greeting, commands, onListening));
    relay.start();
    log.start();
    output.start();
  }

  static Thread daemon(String job, Runnable body) {
    Thread thread = new Thread(body, "flintwire-" + job);
    thread.setDaemon(true);
    return thread;
  }

  /** Has its latest report and all later ones go to {@code target}, or with null nowhere. */
  synchronized void reportTo(Metrics target) {
    metrics = target;
    if (metrics != null && latestReport != null) {
      metrics.update(latestReport);
    }
  }

  /** Returns null once an operator has asked it for an upgrade, or else why it has ended. */
  String awaitUpgradeRequest() throws InterruptedException {
    return await(() -> wantsUpgrade.getAndSet(false));
  }

  /**
   * Has a successor take over, and returns it. If that fails, this child is told why, and the
   * result is null. No command is sent meanwhile, so none can overtake another on its way through
   * the other child.
   */
  Child replace(Callable<Child> startSuccessor) throws InterruptedException {
    if (!conversation.tryLock(STOP_TIMEOUT_SECONDS, TimeUnit.SECONDS)) {
      LOG.error("The shuffle service cannot be upgraded while it does not answer");
      return null;
    }
    Child successor = null;
    try {
      String failure;
      try {
        successor = startSuccessor.call();
        failure = successor.awaitListening();
      } catch (InterruptedException e) {
        throw e;
      } catch (Exception e) {
        failure = e.toString();
      }
      if (failure == null) {
        isReplaced = true;
        return successor;
      }
      LOG.error("The shuffle service has not been upgraded: {}", failure);
      send("{\"upgrade_failed\":" + Json.string(failure) + "}");
      if (answers.poll(STOP_TIMEOUT_SECONDS, TimeUnit.SECONDS) == null) {
        // A late answer would pass for that of the next command.
        process.destroyForcibly();
      }
      return null;
    } catch (IOException e) {
      LOG.debug("The child has exited", e);
      return null;
    } finally {
      conversation.unlock();
      if (successor != null && !isReplaced) {
        // At the end of its input it would delete a temporary state directory.
        successor.process.destroyForcibly();
        successor.awaitStop();
      }
    }
  }

  boolean isAlive() {
    return process.isAlive();
  }

  /** Makes the relay close the child's input. */
  void askToStop() {
    relay.interrupt();
  }

  void awaitStop() throws InterruptedException {
    askToStop();
    if (!process.waitFor(STOP_TIMEOUT_SECONDS, TimeUnit.SECONDS)) {
      LOG.warn("The shuffle service has not stopped in time, and is being killed");
      process.destroyForcibly().waitFor(1, TimeUnit.SECONDS);
    }
    output.join(TimeUnit.SECONDS.toMillis(1));
    relay.join(TimeUnit.SECONDS.toMillis(STOP_TIMEOUT_SECONDS));
  }

  private String awaitListening() throws InterruptedException {
    return await(() -> isListening);
  }

  /** Returns null once the condition holds, or else whether the child has exited or hung. */
  private String await(BooleanSupplier condition) throws InterruptedException {
    while (!process.waitFor(1000 / TICKS_PER_SECOND, TimeUnit.MILLISECONDS)) {
      if (condition.getAsBoolean()) {
        return null;
      }
      if (ticksLeft.decrementAndGet() <= 0) {
        process.destroyForcibly();
        return "it hung, and was killed";
      }
    }
    log.join(TimeUnit.SECONDS.toMillis(1));
    return ("it exited with status " + process.exitValue() + ". " + complaint).trim();
  }

  private void relayCommands(String greeting, Commands commands, Consumer<Boolean> onListening) {
    try {
      conversation.lockInterruptibly();
      try {
        send(greeting);
        onListening.accept(answers.take().equals("ok"));
        isListening = true;
      } finally {
        conversation.unlock();
      }
      while (!isReplaced) {
        relayOldest(commands);
      }
      // Closing its input would cut the connections that it still has.
      process.waitFor();
    } catch (IOException | InterruptedException e) {
      LOG.debug("The child has exited or is to stop", e);
    } finally {
      IOUtils.closeStream(input);
    }
  }

  /** Sends nothing once another child has taken over. */
  private void relayOldest(Commands commands) throws IOException, InterruptedException {
    Command command = commands.oldest();
    conversation.lockInterruptibly();
    try {
      if (!isReplaced) {
        send(command.line);
        String answer = answers.take();
        if (!answer.equals("ok")) {
          LOG.error("The shuffle service answered for {}: {}", command.appId, answer);
        }
        commands.answered(command);
      }
    } finally {
      conversation.unlock();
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

  private void send(String line) throws IOException {
    input.write(line + "\n");
    input.flush();
  }

  private synchronized void takeReport(String report) {
    latestReport = report;
    reportTo(metrics);
  }

  private void readOutput() {
    try (BufferedReader output = lines(process.getInputStream())) {
      for (String line = output.readLine(); line != null; line = output.readLine()) {
        if (line.startsWith("metrics ")) {
          ticksLeft.set(MAX_SILENT_TICKS);
          takeReport(line.substring("metrics ".length()));
        } else if (line.equals("upgrade")) {
          wantsUpgrade.set(true);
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
