package scenario

import (
	"log/slog"
	"strings"
	"sync"

	"github.com/apache/pulsar-client-go/pulsar/log"
)

const keptLines = 10

// clientLog keeps the last warnings of a scenario's clients, to be shown only if it fails.
type clientLog struct {
	mutex sync.Mutex
	lines []string
}

func (l *clientLog) logger() log.Logger {
	return log.NewLoggerWithSlog(slog.New(slog.NewTextHandler(l, &slog.HandlerOptions{Level: slog.LevelWarn})))
}

func (l *clientLog) Write(line []byte) (int, error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.lines = append(l.lines[max(len(l.lines)-keptLines+1, 0):], "       "+string(line))
	return len(line), nil
}

func (l *clientLog) tail() string {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return strings.Join(l.lines, "")
}
