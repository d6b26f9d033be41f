#include "backends/cpu/kernels/product/right_source.h"

#include "backends/cpu/kernels/product/panel_decoder.h"
#include "backends/cpu/kernels/product/panel_packer.h"
#include "support/error.h"

namespace tenon {
namespace {

/// Panels that lie in memory, as an earlier step or the compiler has packed them.
class StoredPanels final : public RightSource {
 public:
  StoredPanels(const Step& step, const CpuTarget& cpu, const Product& product, const Value& packed,
               DType lane_type, const TileShape& tile)
      : RightSource(lane_type, cpu.l2_bytes / 4),
        packed_(step.pointer(&packed)),
        start_(step.layout(&packed).address(concatenated(product.right_batch, {0, 0, 0}))),
        steps_(product.slices() * product.steps_per_slice()),
        panels_(ceil_div(product.column.count(), tile.width())),
        tile_(tile) {}

  bool is_stored() const override { return true; }

  Ptr slab(const PanelPart& part, const Ptr& /*scratch*/) const override {
    return row_of(part, part.panel);
  }
  Ptr ahead(const PanelPart& part, const Ptr& slab) const override {
    return slab + part.steps * tile_.width();
  }

  int streams() const override {
    return static_cast<int>(std::min<int64_t>({most_streams, tile_.rows, panels_.range().max}));
  }
  void stream(const PanelPart& part, const Val& count, const RowUse& use) const override {
    std::vector<Ptr> panels;
    panels.reserve(most_streams);
    for (int i = 0; i < streams(); ++i)
      panels.push_back(row_of(part, part.panel + min(count - 1, i)));
    part.scope.builder().for_range(part.steps, [&](const Val& k) {
      use(k, [&](int i) {
        const Val offset = k * tile_.width() + i % tile_.vectors * tile_.lanes;
        return load(panels[i / tile_.vectors] + offset, tile_.lanes);
      });
    });
  }

 private:
  Ptr row_of(const PanelPart& part, const Val& panel) const {
    const Val row = panel * part.scope.builder().size(steps_) + part.first;
    return (packed_ + part.scope.scalar(start_)).as(lane_type()) + row * tile_.width();
  }

  Ptr packed_;
  Size start_;  // of the matrix
  Size steps_;
  Size panels_;
  TileShape tile_;
};

}  // namespace

void RightSource::stream(const PanelPart& /*part*/, const Val& /*count*/,
                         const RowUse& /*use*/) const {
  throw InternalError("this right operand comes only in slabs");
}

RightSources right_sources(Step& step, const CpuTarget& cpu, const Product& product,
                           const MatrixInstruction& instruction, const TileShape& tile) {
  RightSources sources;
  for (const Node* anchor : step.anchors()) {
    const Value& packed = *anchor->input(1);
    if (step.is_in_memory(&packed)) {
      sources.push_back(std::make_unique<StoredPanels>(
          step, cpu, product, packed, instruction.lane_type(packed.dtype()), tile));
      continue;
    }
    const Node& pack = *packed.producer();
    if (PanelPacker::can_pack(step, pack)) {
      sources.push_back(std::make_unique<PanelPacker>(step, cpu, product, pack, tile));
    } else {
      sources.push_back(std::make_unique<PanelDecoder>(step, cpu, product, *pack.input(), tile));
    }
  }
  return sources;
}

}  // namespace tenon
