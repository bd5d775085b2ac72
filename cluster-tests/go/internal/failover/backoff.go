package failover

import (
	"time"

	"github.com/apache/pulsar-client-go/pulsar/backoff"
)

// steadyBackoff keeps a scenario short: the client's own doubles, and so idles long after the topic is back.
type steadyBackoff struct{}

func newSteadyBackoff() backoff.Policy { return steadyBackoff{} }

func (steadyBackoff) Next() time.Duration       { return 200 * time.Millisecond }
func (steadyBackoff) IsMaxBackoffReached() bool { return false }
func (steadyBackoff) Reset()                    {}
