package check

import (
	"fmt"
	"path"
	"runtime"
	"strings"
)

// Catch runs the steps, and turns a failed assertion or any other panic into an error that says where.
func Catch(steps func()) (err error) {
	defer func() {
		if failure := recover(); failure != nil {
			err = fmt.Errorf("%v (at %s)", failure, strings.Join(scenarioFrames(), " < "))
		}
	}()
	steps()
	return nil
}

func scenarioFrames() (places []string) {
	counters := make([]uintptr, 64)
	frames := runtime.CallersFrames(counters[:runtime.Callers(0, counters)])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		dir, file := path.Base(path.Dir(frame.File)), path.Base(frame.File)
		if strings.HasPrefix(frame.Function, "geminga/") && dir != "check" && file != "group.go" {
			places = append(places, fmt.Sprintf("%s/%s:%d", dir, file, frame.Line))
		}
	}
	return places
}
