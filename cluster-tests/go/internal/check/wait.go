package check

import (
	"context"
	"os"
	"time"
)

// Patience is how long one step may take. It is generous, since the machine may be loaded.
var Patience = patience()

func patience() time.Duration {
	if chosen := os.Getenv("PATIENCE"); chosen != "" {
		return Must(time.ParseDuration(chosen))
	}
	return time.Minute
}

// Deadline bounds one step.
func Deadline() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), Patience)
}

// Eventually repeats assertions about a state until they hold, and fails with their last complaint.
func Eventually(assertions func()) {
	deadline := time.Now().Add(Patience)
	for pause := 10 * time.Millisecond; time.Now().Before(deadline); pause = min(2*pause, 250*time.Millisecond) {
		if Catch(assertions) == nil {
			return
		}
		time.Sleep(pause)
	}
	assertions()
}

// Await takes the next value from a channel.
func Await[T any](what string, values <-chan T) T {
	select {
	case value := <-values:
		return value
	case <-time.After(Patience):
		panic("timed out waiting for " + what)
	}
}
