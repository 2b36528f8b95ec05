package flintwire.yarn;

import java.util.Collection;
import java.util.Map;
import java.util.function.Function;
import java.util.stream.Collectors;

/** Hadoop's API has no JSON writer that is the same in every release. */
final class Json {
  private Json() {}

  static String string(String text) {
    StringBuilder json = new StringBuilder("\"");
    for (char c : text.toCharArray()) {
      if (c >= ' ' && c != '"' && c != '\\') {
        json.append(c);
      } else {
        json.append(String.format("\\u%04x", (int) c));
      }
    }
    return json.append('"').toString();
  }

  static <T> String array(Collection<T> items, Function<T, String> toJson) {
    return items.stream().map(toJson).collect(Collectors.joining(",", "[", "]"));
  }

  static <T> String object(Map<String, T> fields, Function<T, String> toJson) {
    return fields.entrySet().stream()
        .map(field -> string(field.getKey()) + ":" + toJson.apply(field.getValue()))
        .collect(Collectors.joining(",", "{", "}"));
  }
}
