package secured

import (
	"strings"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsaradmin"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/scenario"
)

// appRole is that of APP_TOKEN and CERT_FILE.
const appRole = "app"

type credentials func() pulsar.Authentication

func appToken() pulsar.Authentication {
	return pulsar.NewAuthenticationToken(scenario.Setting("APP_TOKEN"))
}

func appCertificate() pulsar.Authentication {
	return pulsar.NewAuthenticationTLS(scenario.Setting("CERT_FILE"), scenario.Setting("KEY_FILE"))
}

func forgedToken() pulsar.Authentication {
	return pulsar.NewAuthenticationToken(forgery())
}

// forgery has the super-user's claims under the signature of another token.
func forgery() string {
	claims, signed := scenario.Setting("ADMIN_TOKEN"), scenario.Setting("APP_TOKEN")
	return claims[:strings.LastIndex(claims, ".")] + signed[strings.LastIndex(signed, "."):]
}

func clientOptions(identity credentials) pulsar.ClientOptions {
	return pulsar.ClientOptions{
		Authentication:        identity(),
		TLSTrustCertsFilePath: scenario.Setting("CA_FILE"),
	}
}

func restClient(config pulsaradmin.Config) pulsaradmin.Client {
	config.WebServiceURL, config.TLSTrustCertsFilePath = scenario.Setting("ADMIN_URL"), scenario.Setting("CA_FILE")
	return check.Must(pulsaradmin.NewClient(&config))
}
