export { AmbientLight, BufferAttribute, BufferGeometry, DirectionalLight, DoubleSide, Mesh, MeshLambertMaterial, PerspectiveCamera, Points, RepeatWrapping, Scene, ShaderMaterial, TextureLoader, WebGLRenderer } from "three";
export { OrbitControls } from "three/addons/controls/OrbitControls.js";
