package secured

import (
	"errors"
	"net/http"

	"github.com/apache/pulsar-client-go/pulsaradmin"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/rest"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/scenario"
)

func restRefusesStrangers(*scenario.Env) {
	for who, config := range map[string]pulsaradmin.Config{"no credentials": {}, "a forged token": {Token: forgery()}} {
		check.Status(who, check.ErrorOf(restClient(config).Tenants().List()), http.StatusUnauthorized)
	}
}

func restAdmitsTenantAdmins(*scenario.Env) {
	for _, config := range []pulsaradmin.Config{
		{Token: scenario.Setting("APP_TOKEN")},
		{TLSCertFile: scenario.Setting("CERT_FILE"), TLSKeyFile: scenario.Setting("KEY_FILE")},
	} {
		app := restClient(config)
		tenant := utils.TenantData{Name: scenario.UniqueName(), AllowedClusters: []string{"standalone"}}
		namespace := tenant.Name + "/own"
		checkDenied("creating a tenant", app.Tenants().Create(tenant))
		check.OK(scenario.Admin().Tenants().Create(tenant))
		checkDenied("creating a namespace in another's tenant", app.Namespaces().CreateNamespace(namespace))

		tenant.AdminRoles = []string{appRole}
		check.OK(scenario.Admin().Tenants().Update(tenant))
		check.OK(app.Namespaces().CreateNamespace(namespace))
		check.Equal("namespaces", check.Must(app.Namespaces().GetNamespaces(tenant.Name)), []string{namespace})
	}
}

// Pulsar answers a known role with either status, depending on the route.
func checkDenied(what string, err error) {
	answer, _ := errors.AsType[rest.Error](err)
	check.That(answer.Code == http.StatusUnauthorized || answer.Code == http.StatusForbidden, "%s: got error %v", what, err)
}
