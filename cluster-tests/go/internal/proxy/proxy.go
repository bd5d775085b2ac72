// Package proxy stands between a client and a topic's owner, so that a scenario can break their connection.
package proxy

import (
	"io"
	"net"
	"sync"

	"geminga/cluster-tests/internal/check"
)

// Proxy forwards connections to one broker.
type Proxy struct {
	listener net.Listener
	mutex    sync.Mutex
	links    []link
}

type link struct{ client, broker net.Conn }

func start(broker string) *Proxy {
	proxy := &Proxy{listener: check.Must(net.Listen("tcp", "127.0.0.1:0"))}
	go func() {
		for {
			client, err := proxy.listener.Accept()
			if err != nil {
				return
			}
			proxy.connect(client, broker)
		}
	}()
	return proxy
}

// connect passes on bytes, but never the end of a connection: only Cut ends the broker's side.
func (p *Proxy) connect(client net.Conn, address string) {
	broker, err := net.Dial("tcp", address)
	if err != nil {
		client.Close()
		return
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.links = append(p.links, link{client, broker})
	go io.Copy(broker, client)
	go io.Copy(client, broker)
}

// Abandon closes the client's side of each connection. The broker's side stays open and silent,
// as when a network drops packets. New connections work.
func (p *Proxy) Abandon() {
	p.forEachLink(func(it link) { it.client.Close() })
}

// Cut closes both sides of each connection. New connections work.
func (p *Proxy) Cut() {
	p.forEachLink(func(it link) {
		it.broker.Close()
		it.client.Close()
	})
}

func (p *Proxy) forEachLink(action func(link)) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	check.That(len(p.links) > 0, "no client has gone through the proxy")
	for _, it := range p.links {
		action(it)
	}
}

func (p *Proxy) close() {
	p.listener.Close()
	p.Cut()
}
