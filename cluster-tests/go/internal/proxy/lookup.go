package proxy

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/scenario"
)

// Client makes a client that reaches the owner of a plain topic only through the proxy.
//
// The client takes no dialer, so it is given an HTTP look-up service that names the proxy as the owner.
func Client(env *scenario.Env, topic string) (pulsar.Client, *Proxy) {
	owner := check.Must(scenario.Admin().Topics().Lookup(scenario.Parsed(topic)))
	proxy := start(check.Must(url.Parse(owner.BrokerURL)).Host)
	env.Defer(proxy.close)

	routes := http.NewServeMux()
	routes.Handle("/admin/", httputil.NewSingleHostReverseProxy(check.Must(url.Parse(scenario.Setting("ADMIN_URL")))))
	routes.HandleFunc("/lookup/", func(answer http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(answer, `{"brokerUrl": "pulsar://%s"}`, proxy.listener.Addr())
	})
	lookup := httptest.NewServer(routes)
	env.Defer(lookup.Close)

	return env.NewClient(pulsar.ClientOptions{URL: lookup.URL}), proxy
}
