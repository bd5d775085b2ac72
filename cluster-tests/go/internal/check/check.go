// Package check has assertions. One that fails unwinds to Catch, so call them only on a goroutine under it.
package check

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/rest"
)

// That fails with the given text unless the condition holds.
func That(condition bool, format string, args ...any) {
	if !condition {
		panic(fmt.Sprintf(format, args...))
	}
}

// OK fails on an error.
func OK(err error) {
	That(err == nil, "%v", err)
}

// Must fails on an error, and otherwise gives the value.
func Must[T any](value T, err error) T {
	OK(err)
	return value
}

// ErrorOf keeps only the error of a call.
func ErrorOf[T any](_ T, err error) error {
	return err
}

// Equal compares deeply.
func Equal[T any](what string, got, want T) {
	if !reflect.DeepEqual(got, want) {
		panic(fmt.Sprintf("%s: got %s, want %s", what, show(got), show(want)))
	}
}

// Between includes both ends.
func Between[T int | int64 | float64](what string, got, low, high T) {
	That(low <= got && got <= high, "%s: got %v, want %v to %v", what, got, low, high)
}

// Refused wants an error that mentions the reason.
func Refused(what string, err error, reason string) {
	That(err != nil && strings.Contains(err.Error(), reason), "%s: got error %v, want %s", what, err, reason)
}

// Status wants a REST call to have failed with this code.
func Status(what string, err error, code int) {
	var answer rest.Error
	That(errors.As(err, &answer) && answer.Code == code, "%s: got error %v, want status %d", what, err, code)
}

// show uses JSON, since fmt would print the addresses of nested pointers.
func show(value any) string {
	text, err := json.Marshal(value)
	if err != nil {
		return fmt.Sprintf("%+v", value)
	}
	return fmt.Sprintf("%.1500s", text)
}
