package geminga.spring;

/** A message that travels as JSON. */
public record Order(long id, String item) {}
