// Package proxy stands between a client and a topic's owner, so that a scenario can break their connection.
package proxy

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"geminga/cluster-tests/internal/check"
)

// Proxy forwards connections to one broker.
type Proxy struct {
	listener net.Listener
	mutex    sync.Mutex
	links    []link
	// The time that each byte from a client takes.
	byteTime atomic.Int64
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

// connect passes on bytes and the broker's hang-up, but never the client's: only Cut ends the broker's side.
func (p *Proxy) connect(client net.Conn, address string) {
	broker, err := net.Dial("tcp", address)
	if err != nil {
		client.Close()
		return
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.links = append(p.links, link{client, broker})
	go io.Copy(paced{broker, &p.byteTime}, client)
	go func() {
		io.Copy(client, broker)
		client.Close()
	}()
}

// Throttle limits what each connection passes to the broker.
func (p *Proxy) Throttle(bytesPerSecond int64) {
	p.byteTime.Store(int64(time.Second) / bytesPerSecond)
}

type paced struct {
	to       io.Writer
	byteTime *atomic.Int64
}

func (p paced) Write(data []byte) (int, error) {
	time.Sleep(time.Duration(p.byteTime.Load() * int64(len(data))))
	return p.to.Write(data)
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
