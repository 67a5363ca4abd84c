// Registers an edge filter with a convserve server and runs it on a small picture:
// in the messages, and then through shared memory if the server has that on.
//
//	./generate.sh && go mod tidy && go run . localhost:50051
package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"log"
	"math"
	"os"
	"time"

	pb "example.com/convserve/convservev1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/local"
)

const name = "go-edges"

// Dark on the left and bright on the right.
var picture = []byte{
	0, 0, 9, 9, 9,
	0, 0, 9, 9, 9,
	0, 0, 9, 9, 9,
}
var shape = []int64{1, 1, 3, 5}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: go run . HOST:PORT")
	}
	// These credentials are for loopback and Unix sockets. Elsewhere use credentials.NewTLS.
	connection := must(grpc.Dial(os.Args[1],
		grpc.WithTransportCredentials(local.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32))))
	defer connection.Close()
	client := pb.NewConvServiceClient(connection)
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	register(ctx, client)
	reply := must(client.Run(ctx, &pb.RunRequest{Name: name, Inputs: []*pb.Tensor{{
		Shape: shape, Dtype: pb.DataType_DATA_TYPE_UINT8, Content: &pb.Tensor_Data{Data: picture},
	}}}))
	fmt.Println("in the message:", floats(reply.Outputs[0].GetData()))

	if path := must(client.GetServerInfo(ctx, &pb.GetServerInfoRequest{})).SharedMemorySocket; path != "" {
		runShared(ctx, client, path)
	}
}

func register(ctx context.Context, client pb.ConvServiceClient) {
	sobel := &pb.Weights{Shape: []int64{1, 1, 3, 3}, Values: []float32{-1, 0, 1, -2, 0, 2, -1, 0, 1}}
	pipeline := &pb.Pipeline{
		Inputs: []*pb.Pipeline_Input{{Name: "input"}},
		Nodes: []*pb.Node{
			{Name: "conv", Inputs: []string{"input"}, Op: &pb.Node_Conv{Conv: &pb.Conv{Weight: sobel}}},
		},
		Outputs: []*pb.Pipeline_Output{{Name: "output", Node: "conv"}},
	}
	upload := must(client.RegisterLayer(ctx))
	// If sending fails, CloseAndRecv gives the reason.
	_ = upload.Send(&pb.RegisterLayerRequest{Part: &pb.RegisterLayerRequest_Registration{
		Registration: &pb.Registration{Name: name, Pipeline: pipeline},
	}})
	must(upload.CloseAndRecv())
}

func runShared(ctx context.Context, client pb.ConvServiceClient, path string) {
	region := share(path, 4096)
	defer region.close()
	copy(region.memory, picture)
	input := &pb.Span{Region: region.id, Length: uint64(len(picture))}
	reply := must(client.Run(ctx, &pb.RunRequest{
		Name: name,
		Inputs: []*pb.Tensor{
			{Shape: shape, Dtype: pb.DataType_DATA_TYPE_UINT8, Content: &pb.Tensor_Shared{Shared: input}},
		},
		Destinations: []*pb.Destination{{Span: &pb.Span{Region: region.id, Offset: 2048, Length: 2048}}},
	}))
	output := reply.Outputs[0].GetShared()
	fmt.Println("in shared memory:", floats(region.memory[output.Offset:][:output.Length]))
}

func floats(data []byte) []float32 {
	values := make([]float32, len(data)/4)
	check(binary.Read(bytes.NewReader(data), binary.LittleEndian, values))
	return values
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
