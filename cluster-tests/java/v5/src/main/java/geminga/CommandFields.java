package geminga;

import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.lang.reflect.ParameterizedType;
import java.util.HashSet;
import java.util.Set;
import org.apache.pulsar.common.api.proto.BaseCommand;

/** Prints each field of this client's commands: its path of field numbers, and then its name. */
public final class CommandFields {
  private static final String SUFFIX = "_FIELD_NUMBER";

  private CommandFields() {}

  public static void main(String[] args) throws IllegalAccessException {
    print(BaseCommand.class, "", new HashSet<>());
  }

  private static void print(Class<?> message, String path, Set<Class<?>> enclosing)
      throws IllegalAccessException {
    if (message.getPackage() != BaseCommand.class.getPackage() || !enclosing.add(message)) {
      return;
    }
    for (Field constant : message.getDeclaredFields()) {
      if (constant.getName().endsWith(SUFFIX)) {
        constant.setAccessible(true);
        String name = constant.getName().replace(SUFFIX, "").replace("_", "");
        String own = path + constant.getInt(null);
        System.out.println(own + " " + message.getSimpleName() + "." + name);
        print(typeOf(message, name), own + ".", enclosing);
      }
    }
    enclosing.remove(message);
  }

  private static Class<?> typeOf(Class<?> message, String field) {
    for (Method getter : message.getMethods()) {
      if (getter.getName().matches("(?i)(get|is)(" + field + "(At|(e?s)?List)?|"
          + field.replaceFirst("S$", "") + "At)")) {
        return getter.getGenericReturnType() instanceof ParameterizedType list
            ? (Class<?>) list.getActualTypeArguments()[0]
            : getter.getReturnType();
      }
    }
    throw new IllegalStateException(message + " has no getter for " + field);
  }
}
