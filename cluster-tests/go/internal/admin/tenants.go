package admin

import (
	"net/http"
	"slices"

	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"

	"geminga/cluster-tests/internal/check"
	"geminga/cluster-tests/internal/scenario"
)

func tenantLifecycle(*scenario.Env) {
	name := scenario.UniqueName()
	tenant := utils.TenantData{Name: name, AdminRoles: []string{"alice"}, AllowedClusters: []string{cluster}}
	check.OK(tenants().Create(tenant))
	check.Status("creating it again", tenants().Create(tenant), http.StatusConflict)
	check.That(slices.Contains(check.Must(tenants().List()), name), "%s is not listed", name)

	tenant.AdminRoles = []string{"bob", "carol"}
	check.OK(tenants().Update(tenant))
	got := check.Must(tenants().Get(name))
	check.Equal("admins", sorted(got.AdminRoles), tenant.AdminRoles)
	check.Equal("clusters", got.AllowedClusters, tenant.AllowedClusters)

	check.OK(tenants().Delete(name))
	check.Status("reading it once deleted", check.ErrorOf(tenants().Get(name)), http.StatusNotFound)
}
