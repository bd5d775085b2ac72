// Package scenario runs groups of scenarios, and gives each its clients and topics.
package scenario

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"geminga/cluster-tests/internal/check"
)

const concurrentScenarios = 12

// Group is what one run of the program does.
type Group struct {
	// Scenarios are by name, which also starts the names of their topics.
	Scenarios map[string]func(*Env)
	// Sequential is for scenarios that disturb the whole cluster.
	Sequential bool
}

// Run says whether every scenario passed. It reports each on standard error.
func (g Group) Run() bool {
	only := regexp.MustCompile(os.Getenv("ONLY"))
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(g.Scenarios)), func(name string) bool {
		return !only.MatchString(name)
	})
	slots := make(chan struct{}, concurrentScenarios)
	if g.Sequential {
		slots = make(chan struct{}, 1)
	}
	var passed atomic.Int64
	var running sync.WaitGroup
	for _, name := range names {
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			if runAndReport(name, g.Scenarios[name]) {
				passed.Add(1)
			}
		})
	}
	running.Wait()
	fmt.Fprintf(os.Stderr, "%d of %d scenarios passed\n", passed.Load(), len(names))
	return len(names) > 0 && int(passed.Load()) == len(names)
}

func runAndReport(name string, steps func(*Env)) bool {
	start, env := time.Now(), &Env{name: name}
	err := catchWithin(3*check.Patience, func() { steps(env) })
	if err == nil {
		err = catchWithin(check.Patience, env.close)
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "FAILED %s: %v\n%s", name, err, env.log.tail())
		return false
	}
	fmt.Fprintf(os.Stderr, "ok     %s (%.1f s)\n", name, time.Since(start).Seconds())
	return true
}

// catchWithin abandons steps that hang, as many of the client's calls take no deadline.
func catchWithin(limit time.Duration, steps func()) error {
	outcome := make(chan error, 1)
	go func() { outcome <- check.Catch(steps) }()
	select {
	case err := <-outcome:
		return err
	case <-time.After(limit):
		return errors.New("it hangs")
	}
}
