package geminga.admin;

import static geminga.support.Check.equal;
import static geminga.support.Check.eventuallyEqual;

import org.apache.pulsar.client.admin.PulsarAdminException;

/** The calls for one policy, of namespaces or of topics, and what it reads as when not set. */
record Route<T>(Getter<T> getter, Setter<T> setter, Remover remover, T unset) {
  interface Getter<T> {
    T get(String name) throws PulsarAdminException;
  }

  interface Setter<T> {
    void set(String name, T value) throws PulsarAdminException;
  }

  interface Remover {
    void remove(String name) throws PulsarAdminException;
  }

  Route(Getter<T> getter, Setter<T> setter, Remover remover) {
    this(getter, setter, remover, null);
  }

  void checkUnset(String name) throws PulsarAdminException {
    equal("the unset policy of " + name, unset, getter.get(name));
  }

  void setAndCheck(String name, T value) throws Exception {
    setter.set(name, value);
    eventuallyEqual("the policy of " + name, value, () -> getter.get(name));
  }

  void removeAndCheck(String name) throws Exception {
    remover.remove(name);
    eventuallyEqual("the removed policy of " + name, unset, () -> getter.get(name));
  }
}
