package failover

import (
	"bufio"
	"fmt"
	"os"

	"geminga/cluster-tests/internal/check"
)

var answers = bufio.NewReader(os.Stdin)

// killOwner returns once the node that owned the topic is dead. The harness then starts it again.
func killOwner(topic string) {
	ask("kill " + topic)
}

func awaitAllNodes() {
	ask("wait")
}

func ask(request string) {
	check.Must(fmt.Println(request))
	_, err := answers.ReadString('\n')
	check.That(err == nil, "the harness did not answer %q: %v", request, err)
}
