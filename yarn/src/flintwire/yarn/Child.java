package flintwire.yarn;

import static java.nio.charset.StandardCharsets.UTF_8;

import flintwire.yarn.Commands.Command;
import java.io.BufferedReader;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.io.OutputStreamWriter;
import java.io.Writer;
import java.util.List;
import java.util.concurrent.TimeUnit;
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

  private final Process process;
  /** The line in which the child said why it failed. */
  private volatile String complaint = "";

  Child(List<String> commandLine) throws IOException {
    process = new ProcessBuilder(commandLine).start();
  }

  static Thread daemon(String job, Runnable body) {
    Thread thread = new Thread(body, "flintwire-" + job);
    thread.setDaemon(true);
    return thread;
  }

  /** Passes on commands until the child exits, and returns why it did. An interrupt ends it. */
  String run(String greeting, Commands commands, Runnable onListening) throws InterruptedException {
    Thread relay = daemon("commands", () -> relayCommands(greeting, commands, onListening));
    Thread log = daemon("log", this::relayLog);
    try {
      relay.start();
      log.start();
      int status = process.waitFor();
      log.join(TimeUnit.SECONDS.toMillis(1));
      return ("it exited with status " + status + ". " + complaint).trim();
    } finally {
      // This makes the relay close the child's input.
      relay.interrupt();
      if (!process.waitFor(STOP_TIMEOUT_SECONDS, TimeUnit.SECONDS)) {
        LOG.warn("The shuffle service has not stopped in time, and is being killed");
        process.destroyForcibly().waitFor(1, TimeUnit.SECONDS);
      }
    }
  }

  private void relayCommands(String greeting, Commands commands, Runnable onListening) {
    BufferedReader answers = lines(process.getInputStream());
    try (Writer input = new OutputStreamWriter(process.getOutputStream(), UTF_8)) {
      send(input, greeting);
      receive(answers);
      onListening.run();
      while (!Thread.interrupted()) {
        Command command = commands.oldest();
        send(input, command.line);
        String answer = receive(answers);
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

  private static String receive(BufferedReader answers) throws IOException {
    for (String line = answers.readLine(); line != null; line = answers.readLine()) {
      if (line.equals("ok") || line.startsWith("error: ")) {
        return line;
      }
      // The child announces its addresses.
      LOG.info("{}", line);
    }
    throw new EOFException();
  }
}
