#include "server/recorder/encoder.h"

#include <array>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <utility>

extern "C" {
#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
#include <libavutil/opt.h>
#include <libswscale/swscale.h>
}

namespace envring::recorder {
namespace {

// The two for H.264 first, then one that browsers also play, and last the one that FFmpeg always
// has.
constexpr std::array kEncoders = {"libx264", "libopenh264", "libvpx-vp9", "mpeg4"};

int check(int status, const char* doing) {
  if (status >= 0) return status;
  std::array<char, AV_ERROR_MAX_STRING_SIZE> cause{};
  av_strerror(status, cause.data(), cause.size());
  throw std::runtime_error(std::string(doing) + " failed: " + cause.data() +
                           (status == AVERROR(ENOSPC) || status == AVERROR(EDQUOT)
                                ? ". Free some space, or record to another folder"
                                : ""));
}

template <class T>
T* allocated(T* pointer) {
  if (pointer == nullptr) check(AVERROR(ENOMEM), "setting the encoder up");
  return pointer;
}

// An option that this encoder lacks is left out.
void set_options(void* target, std::initializer_list<std::pair<const char*, const char*>> options) {
  for (const auto& [name, value] : options) av_opt_set(target, name, value, AV_OPT_SEARCH_CHILDREN);
}

}  // namespace

struct Encoder::State {
  explicit State(Fd output) : file(std::move(output)) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    sws_freeContext(converter);
    av_packet_free(&packet);
    av_frame_free(&frame);
    avcodec_free_context(&codec);
    if (muxer != nullptr) avio_closep(&muxer->pb);
    avformat_free_context(muxer);
  }

  // With the first encoder that opens. FFmpeg also lists those whose library or device is missing.
  void open_codec(int width, int height, AVRational rate) {
    const char* wanted = std::getenv("ENVRING_VIDEO_ENCODER");
    if (wanted != nullptr && avcodec_find_encoder_by_name(wanted) == nullptr) {
      throw std::runtime_error(std::string("ENVRING_VIDEO_ENCODER is ") + wanted +
                               ", which the system's FFmpeg lacks");
    }
    std::vector<const char*> names = available();
    if (wanted != nullptr) names.insert(names.begin(), wanted);
    for (const char* name : names) {
      if (try_codec(avcodec_find_encoder_by_name(name), width, height, rate)) return;
      static bool said = false;
      if (name != wanted || std::exchange(said, true)) continue;
      std::fprintf(
          stderr, "envring: ENVRING_VIDEO_ENCODER is %s, which does not open. Trying the others.\n",
          name);
    }
    throw std::runtime_error(
        "the system's FFmpeg has no video encoder that opens. Install one that has libx264.");
  }

  bool try_codec(const AVCodec* encoder, int width, int height, AVRational rate) {
    avcodec_free_context(&codec);
    codec = allocated(avcodec_alloc_context3(encoder));
    codec->width = width;
    codec->height = height;
    codec->framerate = rate;
    codec->time_base = av_inv_q(rate);
    codec->pix_fmt = AV_PIX_FMT_YUV420P;
    // What swscale makes. Untagged, a browser would take a large frame for BT.709.
    codec->colorspace = AVCOL_SPC_SMPTE170M;
    codec->color_range = AVCOL_RANGE_MPEG;
    codec->flags |= AV_CODEC_FLAG_GLOBAL_HEADER;
    codec->gop_size = 120;
    // One thread and no look-ahead: the cores are the trainer's, and no frame is held back.
    codec->thread_count = 1;
    codec->max_b_frames = 0;
    if (std::string_view(codec->codec->name) == "libx264") {
      set_options(codec, {{"preset", "superfast"}, {"tune", "zerolatency"}, {"crf", "21"}});
    } else {
      codec->bit_rate = static_cast<int64_t>(0.25 * width * height * av_q2d(rate));
      set_options(codec, {{"deadline", "realtime"}, {"cpu-used", "8"}, {"lag-in-frames", "0"}});
    }
    return avcodec_open2(codec, encoder, nullptr) >= 0;
  }

  void open_muxer() {
    check(avformat_alloc_output_context2(&muxer, nullptr, "mp4", nullptr), "setting the file up");
    AVStream* stream = allocated(avformat_new_stream(muxer, nullptr));
    check(avcodec_parameters_from_context(stream->codecpar, codec), "setting the file up");
    stream->time_base = codec->time_base;
    stream->avg_frame_rate = codec->framerate;
    // A file survives a kill only with short fragments, each flushed at once.
    set_options(muxer, {{"movflags", "empty_moov+default_base_moof+frag_keyframe"},
                        {"frag_duration", "500000"},
                        {"flush_packets", "1"}});
    check(avio_open(&muxer->pb, ("pipe:" + std::to_string(file.get())).c_str(), AVIO_FLAG_WRITE),
          "opening the file");
    check(avformat_write_header(muxer, nullptr), "writing");
  }

  // With no frame, flushes the encoder.
  void encode(const AVFrame* input) const {
    check(avcodec_send_frame(codec, input), "encoding");
    while (true) {
      const int status = avcodec_receive_packet(codec, packet);
      if (status == AVERROR(EAGAIN) || status == AVERROR_EOF) return;
      check(status, "encoding");
      packet->duration = 1;  // or players would skip the last frame
      av_packet_rescale_ts(packet, codec->time_base, muxer->streams[0]->time_base);
      check(av_interleaved_write_frame(muxer, packet), "writing");
    }
  }

  Fd file;
  AVFormatContext* muxer = nullptr;
  AVCodecContext* codec = nullptr;
  AVFrame* frame = nullptr;
  AVPacket* packet = nullptr;
  SwsContext* converter = nullptr;
};

std::vector<const char*> Encoder::available() {
  std::vector<const char*> names(kEncoders.begin(), kEncoders.end());
  std::erase_if(names,
                [](const char* name) { return avcodec_find_encoder_by_name(name) == nullptr; });
  return names;
}

const char* Encoder::choose() {
  av_log_set_level(AV_LOG_QUIET);
  State trial{Fd()};
  trial.open_codec(64, 64, {30, 1});
  return trial.codec->codec->name;
}

Encoder::Encoder(Fd file, int width, int height, double frames_per_second)
    : state_(std::make_unique<State>(std::move(file))) {
  State& state = *state_;
  state.open_codec(width, height, av_d2q(frames_per_second, 65535));
  state.open_muxer();
  state.packet = allocated(av_packet_alloc());
  state.frame = allocated(av_frame_alloc());
  state.frame->width = width;
  state.frame->height = height;
  state.frame->format = AV_PIX_FMT_YUV420P;
  check(av_frame_get_buffer(state.frame, 0), "setting the encoder up");
  state.converter =
      allocated(sws_getContext(width, height, AV_PIX_FMT_RGB24, width, height, AV_PIX_FMT_YUV420P,
                               SWS_BILINEAR, nullptr, nullptr, nullptr));
}

Encoder::~Encoder() = default;

void Encoder::add(const uint8_t* rgb, int64_t index) {
  AVFrame* frame = state_->frame;
  check(av_frame_make_writable(frame), "encoding");
  const std::array<const uint8_t*, 4> planes = {rgb};
  const std::array<int, 4> strides = {3 * frame->width};
  sws_scale(state_->converter, planes.data(), strides.data(), 0, frame->height, frame->data,
            frame->linesize);
  frame->pts = index;
  state_->encode(frame);
}

void Encoder::finish() {
  state_->encode(nullptr);
  check(av_write_trailer(state_->muxer), "writing");
}

}  // namespace envring::recorder
