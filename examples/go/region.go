package main

import (
	"log"
	"net"

	pb "example.com/convserve/convservev1"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"
)

// Memory that the server has mapped too, for as long as the link stays open.
type region struct {
	id     string
	memory []byte
	link   *net.UnixConn
}

func share(path string, size int) region {
	memfd := must(unix.MemfdCreate("convserve", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING))
	defer unix.Close(memfd)
	check(unix.Ftruncate(memfd, int64(size)))
	must(unix.FcntlInt(uintptr(memfd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW))
	memory := must(unix.Mmap(memfd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED))

	link := must(net.DialUnix("unixpacket", nil, &net.UnixAddr{Name: path, Net: "unixpacket"}))
	_, _, err := link.WriteMsgUnix([]byte{0}, unix.UnixRights(memfd), nil)
	check(err)
	packet, answer := make([]byte, 4096), &pb.Attachment{}
	check(proto.Unmarshal(packet[:must(link.Read(packet))], answer))
	if failure := answer.GetFailure(); failure != nil {
		log.Fatal(failure.Message)
	}
	return region{answer.GetRegion(), memory, link}
}

func (r region) close() {
	check(r.link.Close())
	check(unix.Munmap(r.memory))
}
